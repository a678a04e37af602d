"""Finds the work that consumers haven't finished, for the alarm WorkOverdue and for the commands.

A *consumer* is a function behind one subscription. It writes a *receipt* in a table of its own for
each delivery that it works on. A *task* is an item in the ledger for one delivery that one consumer
hasn't finished. The *audit* runs in the sweeper each minute, and keeps the tasks up to date. It
remembers each consumer in a *checkpoint*, under which that consumer's tasks are stored.

- **A task is opened** by the audit for each new row that the consumer's rule matched, unless the
  receipt already shows the work finished. `replay` and `redrive` open a task before they publish.
  If the rule was changing when the row came, the task is *uncertain*, and raises no alarm. The
  consumer *owes* a delivery while it has a task for it that isn't uncertain.
- **A task is closed**, which deletes it, when its work is *settled*: done, dropped for its age,
  ignored by the handler, or dismissed by an operator.
- **A task is overdue** once its deadline has passed, and WorkOverdue is then on. A *session
  handler* runs once for each live session, after all the events that it *awaits* have arrived. By
  default, the deadline of those events starts only when the last of them arrives.
- **After a rename or a new table**, the consumer takes over its old tasks. The audit recognises
  the consumer by whichever stayed the same: its table, or its subscription's name. Work that a
  former table shows as done stays done.
- **A removed consumer** has no alarm, and its deadlines stop. Its tasks stay until they are
  settled, and `status` lists them.

Read the modules in this order:

1. `tasks.py`: what a task holds, and its stages.
2. `judge.py`: what should become of a task, given its row and its receipt.
3. `audit.py`: when the audit calls `judge.py`. `recording.py` stores the results.
4. `watches.py`: renames, new tables and removals.

The command line imports only the names below. A time that is an `int` is in epoch milliseconds, and
a time that is a `float` is in epoch seconds.
"""

from .cases import RowsOfSession
from .outcomes import Outcome, Remedy
from .tracker import NotYetConverted, Tracker
from .verdicts import Verdict
from .watches import Watch

__all__ = ["NotYetConverted", "Outcome", "Remedy", "RowsOfSession", "Tracker", "Verdict", "Watch"]
