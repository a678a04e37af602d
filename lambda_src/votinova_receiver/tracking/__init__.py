"""Finds the work that consumers haven't finished, for the alarm WorkOverdue and for the commands.

A *consumer* is a function behind one subscription. It writes a *receipt* in a table of its own for
each delivery that it works on. A *task* is an item in the ledger for one delivery that one consumer
hasn't finished. The *audit* runs in the sweeper each minute, and keeps the tasks up to date.

- **A task is opened** by the audit for each new row that the consumer's rule matched, unless the
  receipt already shows the work finished. `replay` and `redrive` open a task before they publish.
- **A task is closed** when its work is *settled*: done, too old, ignored or dismissed. Closing
  deletes the task.
- **A task is overdue** once its deadline has passed. WorkOverdue is on while there is such a task.
- **After a rename or a new table**, the consumer that has the old name or the old table takes over
  the tasks. Work that the former table shows as done stays done.
- **After a removal**, the tasks stay until they are done or dismissed, and `status` lists them.

Read the modules in this order:

1. `tasks.py`: what a task holds, and its stages.
2. `verdicts.py`: what should become of a task, given its row and its receipt.
3. `audit.py`: when the audit asks for verdicts. `recording.py` stores them.
4. `watches.py`: renames, new tables and removals.

The command line imports only the names below. A time that is an `int` is in epoch milliseconds, and
a time that is a `float` is in epoch seconds.
"""

from .outcomes import Outcome, Remedy
from .tracker import NotYetConverted, Tracker
from .verdicts import RowsOfSession, Verdict
from .watches import Watch

__all__ = ["NotYetConverted", "Outcome", "Remedy", "RowsOfSession", "Tracker", "Verdict", "Watch"]
