"""Compares the ledger with consumers' receipts, for the sweeper's audit and for the commands.

Start with `verdicts.py`, which says when a delivery is owed and when it is overdue. Then read
`audit.py`, which keeps the alarm WorkOverdue true to that. The terms are:

- A *consumer* is a function with a table of its own, behind one subscription (`consumers.py`).
- A *receipt* is the item in that table which says how far it got with a delivery (`receipts.py`).
- A *request* asks a consumer to do a delivery, to do it again, or to leave it (`requests.py`).
- An *outcome*, such as `done`, is what the receipt says of the last request (`outcomes.py`).
- A *bookmark* is all that the audit remembers of a consumer. That includes its *mark*: the time of
  its oldest overdue delivery (`bookmarks.py`).
- A *watch* is a consumer together with its rule and its bookmarks (`watches.py`).

A row's time is its `entered_at`. Times are epoch milliseconds, but `now` is in seconds if a float.
"""
