"""The errors that this package raises on purpose."""


class VotinovaError(Exception):
    """The base class of every error that this project raises on purpose.

    The error's message names the cause.
    """


class NotAVotinovaEvent(VotinovaError):
    """A consumer was given input that isn't an event from the receiver."""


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
    """EventBridge would reject the event pattern."""


class LedgerUnavailable(VotinovaError):
    """DynamoDB failed or didn't answer. The write may or may not have happened."""


class NewerFormat(VotinovaError):
    """The ledger row has a newer format than this release of the package can read or change."""
