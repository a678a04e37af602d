"""Finds the deliveries that consumers haven't finished.

Terms:

- A *consumer* is a function that receives events through an EventBridge rule.
- A *receipt* records a consumer's work on one delivery. It is stored in the consumer's own table.
- A *task* is a ledger item for one delivery that one consumer hasn't finished.
- The *audit* runs each minute and updates the tasks.

The life of a task:

1. A new delivery matches a consumer's EventBridge rule. The audit opens a task, unless the receipt
   shows finished work. The `replay` and `redrive` commands open tasks too.
2. If the deadline passes, the task is *overdue*. The WorkOverdue alarm goes off.
3. The task is deleted when the work is *settled*: done, too old to handle, ignored by the handler,
   or dismissed by an operator.

Special cases:

- A delivery that arrives while the rule is changing may never reach the consumer. Its task is
  *uncertain*, and raises no alarm.
- A consumer *owes* work on an unfinished delivery that is known to have been sent to it.
- A *session handler* waits for several events of a session, and then runs once. By default, its
  deadline counts from the last of those events.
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
