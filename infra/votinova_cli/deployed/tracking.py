"""How the commands get verdicts. They add no rule of their own to `tracking/verdicts.py`."""

from collections.abc import Sequence
from functools import cache, cached_property, partial

from votinova_receiver.aws import AWS_ERRORS, error_code
from votinova_receiver.bus.rules import Rule
from votinova_receiver.errors import VotinovaError
from votinova_receiver.ledger.rows import Row
from votinova_receiver.times import millis
from votinova_receiver.tracking.bookmarks import Bookmark, read_bookmarks
from votinova_receiver.tracking.consumers import find_consumers
from votinova_receiver.tracking.verdicts import (
    RowsOfSession,
    Verdict,
    in_ledger,
    untracked,
    verdicts,
)
from votinova_receiver.tracking.watches import Watch, left_undone, not_inherited, open_watches

from ..errors import UserError
from . import failures, subscriptions
from .deployment import Deployment


class Tracking:
    """A receiver's subscriptions and consumers, read once for one command."""

    def __init__(self, deployment: Deployment, rules: Sequence[Rule] | None = None) -> None:
        self.deployment, aws, manifest = deployment, deployment.aws, deployment.manifest
        self.rules = subscriptions.find(deployment) if rules is None else rules
        self.declared = find_consumers(
            aws.ssm, aws.dynamodb, manifest.consumers_path, manifest.endpoint
        )
        self.tracked = sorted({consumer.subscription for consumer in self.declared.consumers})
        self.names = sorted({*self.tracked, *(rule.name for rule in self.rules)})

    @cached_property
    def _stored(self) -> list[Bookmark]:
        return read_bookmarks(self.deployment.ledger, millis(self.deployment.now()))

    def left_undone(self) -> list[Bookmark]:
        return left_undone(self.declared, self.removed, self.watches)

    @cached_property
    def removed(self) -> list[Bookmark]:
        """The bookmarks of the consumers that are gone, and that no other has taken over."""
        found = not_inherited(self.declared, self._stored, self.watches)
        for bookmark in found:  # the audit may not have seen it go yet
            bookmark.note_pattern("", millis(self.deployment.now()))
        return found

    @cached_property
    def watches(self) -> list[Watch]:
        deployment, now = self.deployment, millis(self.deployment.now())
        stored = self._stored if self.tracked else []
        watches = open_watches(self.declared, self.rules, stored, deployment.origin, now)
        for watch in watches:
            if watch.rule:
                watch.rule_made_at = cache(partial(failures.rule_made_at, deployment, watch.rule))
        return watches

    def of(self, name: str) -> list[Watch]:
        """One for each of the subscription's consumers."""
        if error := self.declared.malformed.get(name):
            raise error
        return [watch for watch in self.watches if watch.name == name]

    def tables(self, name: str) -> tuple[str, ...]:
        return tuple(watch.consumer.table.name for watch in self.of(name))

    def rule(self, name: str) -> Rule:
        if name in self.without_a_rule():
            raise UserError(rule_is_gone(name))
        return subscriptions.named(self.rules, name)

    def without_a_rule(self) -> list[str]:
        """The subscriptions that still have a consumer, which now gets nothing."""
        return sorted({*self.tracked} - {rule.name for rule in self.rules})

    def require_tracked(self, name: str) -> Rule:
        rule = self.rule(name)
        if not self.of(name):
            listing = self.deployment.address.quoted(f"redrive {name} --dry-run")
            raise UserError(
                f"The receiver can't see what {name} does with its events, so it isn't tracked. "
                f"To list the events that it failed on, run {listing}. To have each delivery's "
                "result recorded, use a ConsumerFunction or consumer_api=True in CDK, or "
                "subscription.json."
            )
        return rule

    def verdicts(
        self,
        name: str,
        rows: Sequence[Row],
        rows_of_session: RowsOfSession | None = None,
        with_their_sessions: bool = False,
    ) -> list[Verdict]:
        """For each of the rows that concerns the subscription, one for each of its consumers."""
        if not (watches := self.of(name)):
            return untracked(self.rule(name), rows, "The receiver can't see what its target did.")
        now, keys = self.deployment.now(), {row.key for row in rows}
        rows_of_session = rows_of_session or in_ledger(self.deployment.ledger)
        found = (it for watch in watches for it in verdicts(watch, rows, rows_of_session, now))
        return [verdict for verdict in found if with_their_sessions or verdict.row.key in keys]

    def watch_of(self, verdict: Verdict) -> Watch | None:
        """None if the subscription's target keeps no receipts."""
        watches = self.of(verdict.subscription)
        return next(
            (it for it in watches if it.consumer.declared.function == verdict.function), None
        )

    def verdicts_if_readable(self, name: str, rows: Sequence[Row]) -> list[Verdict]:
        """For a command that must go on if a table can't be read: its rows are `not tracked`."""
        try:
            return self.verdicts(name, rows)
        except (*AWS_ERRORS, VotinovaError) as error:
            why = f"Its receipts can't be read ({error_code(error)}), so what is done is unknown."
            tables = [it.table.name for it in self.declared.consumers if it.subscription == name]
            rules = (rule for rule in self.rules if rule.name == name)
            return [verdict for rule in rules for verdict in untracked(rule, rows, why, tables)]


def rule_is_gone(subscription: str) -> str:
    return f"The rule of {subscription} is gone, so its consumer gets nothing. Restore it."
