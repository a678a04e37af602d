"""Reports what each of a receiver's subscriptions did with each delivery."""

from collections.abc import Sequence
from functools import partial

from votinova_receiver.bus.rules import Rule
from votinova_receiver.ledger.rows import Row
from votinova_receiver.tracking import RowsOfSession, Tracker, Verdict

from ..errors import UserError
from . import failures, subscriptions
from .deployment import Deployment


class Tracking:
    """A receiver's subscriptions and their consumers, read once at the start of a command."""

    def __init__(self, deployment: Deployment, rules: Sequence[Rule] | None = None) -> None:
        self.deployment = deployment
        self.rules = subscriptions.find(deployment) if rules is None else rules
        self.tracker = Tracker(
            ledger=deployment.ledger,
            ssm=deployment.aws.ssm,
            dynamodb=deployment.aws.dynamodb,
            consumers_path=deployment.manifest.consumers_path,
            origin=deployment.origin,
            rules=self.rules,
            clock=deployment.now,
            rule_made_at=partial(failures.rule_made_at, deployment),
        )
        self.of = self.tracker.of
        self.tracked = self.tracker.tracked
        self.names = sorted({*self.tracked, *(rule.name for rule in self.rules)})

    def rule(self, name: str) -> Rule:
        if name in self.without_a_rule():
            raise UserError(rule_is_gone(name))
        return subscriptions.named(self.rules, name)

    def without_a_rule(self) -> list[str]:
        """Return the names of subscriptions that still have a consumer, but whose rule is gone."""
        return sorted({*self.tracked} - {rule.name for rule in self.rules})

    def require_tracked(self, name: str) -> Rule:
        rule = self.rule(name)
        if not self.of(name):
            listing = self.deployment.address.quoted(f"redrive {name} --dry-run")
            raise UserError(
                f"{name} isn't tracked: its consumer doesn't record its results. To list its "
                f"failed events, run {listing}. To track it, subscribe in CDK with a "
                "ConsumerFunction or consumer_api=True. Without CDK, deploy the template "
                "subscription.json."
            )
        return rule

    def verdicts(
        self,
        name: str,
        rows: Sequence[Row],
        rows_of_session: RowsOfSession | None = None,
        even_if_unreadable: bool = False,
    ) -> list[Verdict]:
        """Return a verdict for each row and each consumer of the subscription `name`.

        Rows that the subscription doesn't match are left out.
        """
        watches = self.of(name)
        if not watches:
            why = "The receiver can't see what this subscription's target did."
            return self.tracker.plain_verdicts(self.rule(name), rows, why)
        keys = {row.key for row in rows}
        verdicts: list[Verdict] = []
        for watch in watches:
            of_consumer = self.tracker.verdicts(watch, rows, rows_of_session, even_if_unreadable)
            verdicts += [verdict for verdict in of_consumer if verdict.row.key in keys]
        return verdicts

    def verdicts_if_readable(self, name: str, rows: Sequence[Row]) -> list[Verdict]:
        """Like `verdicts`, but report `not tracked` if a consumer's results can't be read."""
        if error := self.tracker.malformed.get(name):
            return self.unknown_verdicts(name, rows, str(error))
        return self.verdicts(name, rows, even_if_unreadable=True)

    def unknown_verdicts(self, name: str, rows: Sequence[Row], why: str) -> list[Verdict]:
        verdicts: list[Verdict] = []
        for rule in self.rules:
            if rule.name == name:
                verdicts += self.tracker.plain_verdicts(rule, rows, why)
        return verdicts


def rule_is_gone(subscription: str) -> str:
    return f"The rule of {subscription} is gone, so its consumer gets nothing. Restore the rule."
