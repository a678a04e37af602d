"""The errors that this package raises on purpose."""


class VotinovaError(Exception):
    """The root of every error that this project raises on purpose. Its text names the cause."""


class NotAVotinovaEvent(VotinovaError):
    """A consumer was handed a record that the receiver didn't publish."""


class InProgress(VotinovaError):
    """Another invocation is at work on it. That one may yet fail, so this copy must come back."""

    def __str__(self) -> str:
        return "Another copy of this event is in progress. A retry will tell."


class BadPattern(VotinovaError):
    """EventBridge would refuse the pattern."""


class LedgerUnavailable(VotinovaError):
    """DynamoDB failed or didn't answer. The write may or may not have happened."""


class NewerFormat(VotinovaError):
    """A later release wrote the row, so this one must neither read nor change it."""
