"""Turns each error that a user can fix into one line of advice."""

import traceback

from botocore import exceptions as boto

from votinova_receiver.aws import error_code
from votinova_receiver.errors import LedgerUnavailable, VotinovaError

_SIGN_IN = "Sign in again (`aws login`, `aws sso login`, or fresh keys), or pass --profile."
_BAD_KEYS = (
    "ExpiredToken",
    "ExpiredTokenException",
    "RequestExpired",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
)
_DENIED = ("AccessDenied", "AccessDeniedException", "AuthorizationError")
_THROTTLED = (
    "Throttling",
    "ThrottlingException",
    "Throttled",
    "RequestThrottled",
    "RequestLimitExceeded",
    "ProvisionedThroughputExceededException",
    "TooManyRequestsException",
)
_OFFLINE = (boto.ConnectionError, boto.HTTPClientError)


class UserError(VotinovaError):
    """An error whose text names the cause and the fix."""


def explain(error: BaseException) -> str | None:
    """Return advice for the user, or None if the error is a bug and should show its traceback."""
    match error:
        case LedgerUnavailable(__cause__=BaseException() as cause):
            return explain(cause)
        case VotinovaError() | boto.ProfileNotFound():
            return str(error)
        case boto.NoRegionError():
            return "No AWS region is set. Pass --region, or set AWS_REGION."
        case _ if isinstance(error, _OFFLINE):
            return f"{error}. Check --region and your network."
        case _ if _is_about_credentials(error):
            return f"Your AWS credentials are missing or have expired ({error}). {_SIGN_IN}"
        case boto.ClientError():
            aws_message = " ".join([str(error), *getattr(error, "__notes__", ())])
            return explain_code(error_code(error), error.operation_name) or aws_message
    return str(error) if isinstance(error, boto.BotoCoreError) else None


def explain_code(code: str, operation: str) -> str | None:
    """Return advice for an AWS error code about credentials or permissions, or else None."""
    if code in _BAD_KEYS:
        return f"AWS doesn't accept your credentials ({code}). Check --region. {_SIGN_IN}"
    if code in _DENIED:
        return (
            f"AWS denied {operation}. Check --stack and --profile. To give your role access, use "
            "the CDK construct's grant_read for reading, or grant_operate for changes "
            "(docs/permissions.md)."
        )
    return None


def is_the_callers(error: BaseException) -> bool:
    """Return whether the error is due to the caller's credentials, role, request rate or network.

    Such an error says nothing about the health of the receiver.
    """
    is_refused = error_code(error) in (*_BAD_KEYS, *_DENIED, *_THROTTLED)
    return is_refused or isinstance(error, _OFFLINE) or _is_about_credentials(error)


def _is_about_credentials(error: BaseException) -> bool:
    """Return whether the error was raised while botocore was getting credentials.

    A credential provider can raise an error of any type. So this function also looks for botocore's
    credentials module in the traceback.
    """
    frames = traceback.walk_tb(error.__traceback__)
    modules = {frame.f_globals.get("__name__") for frame, _ in frames}
    is_known = isinstance(error, boto.NoCredentialsError | boto.SSOError | boto.TokenRetrievalError)
    return is_known or "botocore.credentials" in modules
