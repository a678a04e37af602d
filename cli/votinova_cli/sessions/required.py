"""Implements `--require`, which checks that a subscription has handled a session's events."""

from collections.abc import Iterable

from votinova_receiver.bus.rules import Rule
from votinova_receiver.ledger.rows import State
from votinova_receiver.tracking import Outcome

from ..deployed.tracking import Tracking, rule_is_gone
from ..terminal import count
from .overview import Overview


def why_not_handled(session: Overview, name: str) -> str | None:
    """Return a message if nothing shows that the subscription `name` got the session's events."""
    unknown = f"{name} isn't known to have handled any of this session's events"
    if name in session.untracked:
        return f"{unknown}, because the receiver can't see what its target does."
    sent = (verdict for verdict in session.verdicts if verdict.outcome is not Outcome.NOT_SENT)
    if any(verdict.subscription == name and verdict.row.session_id for verdict in sent):
        return None
    return f"{unknown}."


def problem_in_listing(tracking: Tracking, session: Overview, names: Iterable[str]) -> str | None:
    """Describe the problems that the subscriptions in `names` have in the session, if any."""
    problems = (_problem(tracking, session, name) for name in dict.fromkeys(names))
    return " ".join(filter(None, problems)) or None


def _problem(tracking: Tracking, session: Overview, name: str) -> str | None:
    rule = next((rule for rule in tracking.rules if rule.name == name), None)
    if not rule:
        return rule_is_gone(name)
    verdicts = session.verdicts_of(name)
    if failed := {verdict.row.key for verdict in verdicts if verdict.is_problem}:
        return f"{name} has {count(len(failed), 'delivery', 'deliveries')} failed or overdue."
    if session.state not in ("ended", "quiet"):  # unfinished work is normal while a session runs
        return None
    return _unfinished(session, rule) or why_not_handled(session, name)


def _unfinished(session: Overview, rule: Rule) -> str | None:
    """Say what keeps the subscription from finishing this session, or return None.

    Either it hasn't handled some deliveries yet, or it needs an event type that it never got.
    """
    verdicts = session.verdicts_of(rule.name)
    keys = {verdict.row.key for verdict in verdicts if verdict.may_be_outstanding}
    not_on_the_bus = (row for row in session.rows if row.state is not State.PUBLISHED)
    keys |= {row.key for row in not_on_the_bus if rule.matches(row)}
    if keys:
        return f"{rule.name} has {count(len(keys), 'delivery', 'deliveries')} outstanding."
    lacking = {kind for kind in session.missing if rule.could_match(kind, session.id)}
    for (name, _), awaited in session.idle.items():
        if name == rule.name:
            lacking.update(awaited)
    return f"{rule.name} lacks {' and '.join(sorted(lacking))}." if lacking else None
