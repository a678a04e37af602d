"""The CDK construct that receives Votinova's webhooks. Needs the `cdk` extra."""

from importlib.util import find_spec

if not (find_spec("aws_cdk") and find_spec("uv")):
    raise ImportError(
        "votinova_cdk needs the cdk extra. In a clone of the repository, run: pip install '.[cdk]'"
    )

from .receiver import VotinovaReceiver
from .resources.api import CustomDomain
from .stack import ReceiverStack
from .subscriptions.consumer_function import ConsumerFunction
from .subscriptions.subscription import Subscription
from .subscriptions.targets import HttpsEndpoint
from .validation import ConfigurationError

__all__ = [
    "ConfigurationError",
    "ConsumerFunction",
    "CustomDomain",
    "HttpsEndpoint",
    "ReceiverStack",
    "Subscription",
    "VotinovaReceiver",
]
