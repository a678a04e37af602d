class VotinovaError(Exception):
    """The root of every error that this project raises on purpose."""


class LedgerUnavailable(VotinovaError):
    """DynamoDB failed or didn't answer. The write may or may not have happened."""


class AlreadySettled(VotinovaError):
    """Someone else released or discarded the held row first."""


class NotAVotinovaEvent(VotinovaError):
    """A consumer was handed a record that the receiver didn't publish."""
