"""`sessions list`."""

from collections.abc import Iterator
from itertools import islice

from votinova_receiver.ledger.search import Selection, select

from ..choices import StackChoice
from ..deliveries.listing import DEFAULT_LIMIT
from ..deployed.deployment import Deployment, find
from ..terminal import print_json, print_note, print_result, text
from .overview import Overview, Surveyor


def run(stack: StackChoice, period: Selection, limit: int | None, as_json: bool) -> None:
    if limit is None:
        limit = 0 if as_json else DEFAULT_LIMIT
    sessions, shown = _sessions(find(stack), period), 0
    for shown, session in enumerate(islice(sessions, limit or None), 1):
        it = session.summary()
        if as_json:
            print_json(it)
            continue
        if shown == 1:
            print_result("First, UTC       Last        State  Rows Outstanding Session", "bold")
        first, last = (it[name][:16].replace("T", " ") for name in ("first_at", "last_at"))
        print_result(
            text(f"{first} {last[5:]} {session.state:<7}{len(session.lines):>4} ")
            + text(f"{it['outstanding']:>11} ", "red" if it["outstanding"] else "green")
            + text(session.id)
        )
    if not shown:
        print_note("No sessions in that time.")
    elif next(sessions, None):
        print_note(f"Showing the newest {limit:,}. For all of them, pass --limit 0.", "dim")


def _sessions(deployment: Deployment, period: Selection) -> Iterator[Overview]:
    """Each whole, even if the period cuts it. Only those that overlap are held in memory."""
    surveyor, began = Surveyor(deployment), dict[str, int]()
    for row in select(deployment.ledger, period, newest_first=True):
        if not row.session_id or row.session_id in began:
            continue
        began = {id: at for id, at in began.items() if at <= row.entered_at}
        rows = list(select(deployment.ledger, Selection(session_id=row.session_id)))
        if all(each.key != row.key for each in rows):  # the two indexes don't move in step
            rows.append(row)
        began[row.session_id] = min(each.entered_at for each in rows)
        if (overview := surveyor.survey(row.session_id, rows)).lines:
            yield overview
