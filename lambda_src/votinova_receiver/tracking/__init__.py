"""Finds the deliveries that consumers haven't finished. docs/glossary.md defines the terms.

Each minute, the audit compares the ledger with the consumers' receipts. It keeps a task in the
ledger for each delivery that a consumer hasn't finished.

The life of a task:

1. A new delivery matches a consumer's rule. The audit opens a task, unless the receipt already
   shows finished work. The `replay` and `redrive` commands open tasks too.
2. If the deadline passes, the task is overdue, and the WorkOverdue alarm fires.
3. The audit deletes the task when the work is settled.

Special cases:

- A delivery that arrives while the rule is changing may never reach the consumer. Its task is
  uncertain, and raises no alarm.
- A session handler can't run until all its awaited events have arrived. By default, its deadline
  counts from the last of those events.
- A consumer keeps its tasks when a deploy renames its subscription or replaces its table. If one
  deploy does both, the audit sees a new consumer.
- A removed consumer has no alarm. The `status` command still lists its tasks.

Read the modules in this order:

1. `tasks.py`: what a task holds.
2. `judge.py`: what should become of a task.
3. `audit.py`: when tasks are judged. `recording.py` stores the results.
4. `watches.py`: renames, new tables and removals.

Times of type `int` are epoch milliseconds. Times of type `float` are epoch seconds.
"""

from .cases import RowsOfSession
from .outcomes import Outcome, Remedy
from .tracker import NotYetConverted, Tracker
from .verdicts import Verdict
from .watches import Watch

__all__ = ["NotYetConverted", "Outcome", "Remedy", "RowsOfSession", "Tracker", "Verdict", "Watch"]
