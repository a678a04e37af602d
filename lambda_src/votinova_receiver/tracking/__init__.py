"""Compares the ledger with consumers' receipts, for the sweeper's audit and for the commands.

Start with `verdicts.py`, which says when a delivery is owed and when it is overdue. Then read
`audit.py`, which keeps the alarm WorkOverdue true to that. The terms are:

- A *consumer* is a function with a table of its own, behind one subscription (`consumers.py`).
- A *receipt* is the item in that table which says how far it got with a delivery (`receipts.py`).
- The *own handler* is the function that Lambda calls. Only it writes receipts; any other `once`
  function is a *step*. Code without `once` can write a receipt itself, which we call *by hand*.
- A *session handler* (`once_per_session`) acts when the types that it *awaits* have all come.
- A *request* asks a consumer to do a delivery, to leave it (a *dismissal*), or to do it again under
  a new id (a *redo*) (`requests.py`).
- An *outcome*, such as `done`, is what the receipt says of the last request (`outcomes.py`).
- A *bookmark* is all that the audit remembers of a consumer. That includes its *mark*: the time of
  its oldest delivery that may be overdue (`bookmarks.py`).
- A *watch* is a consumer together with its rule and its bookmarks (`watches.py`).

A row's time is its `entered_at`. A time that is an `int` is in epoch milliseconds, and one that is
a `float` comes straight from the clock, in seconds.
"""
