"""The errors that this package raises on purpose."""


class VotinovaError(Exception):
    """The base class of every error that this project raises on purpose.

    The error's message names the cause.
    """


class NotAVotinovaEvent(VotinovaError):
    """A consumer was handed a record that the receiver didn't publish."""


class InProgress(VotinovaError):
    """Another invocation is handling the same event.

    That invocation may still fail, so this duplicate must be retried and not dropped.
    """

    def __str__(self) -> str:
        return (
            "This event is already in progress in another invocation. That invocation may still "
            "fail, so this duplicate must be retried later."
        )


class BadPattern(VotinovaError):
    """EventBridge would refuse the pattern."""


class LedgerUnavailable(VotinovaError):
    """DynamoDB failed or didn't answer. The write may or may not have happened."""


class NewerFormat(VotinovaError):
    """A later release wrote the ledger row, so this release must not read or change it."""
