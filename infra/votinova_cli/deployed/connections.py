"""Whether EventBridge can still call a subscription's HTTPS backend."""

import json
from typing import TYPE_CHECKING, NamedTuple

from .deployment import Deployment

if TYPE_CHECKING:
    from types_boto3_events.type_defs import ConnectionTypeDef, TargetOutputTypeDef

_WORKING = ("AUTHORIZED", "ACTIVE")  # the second is a private API's
_CHANGING = ("CREATING", "UPDATING", "AUTHORIZING")
_CREDENTIALS = {
    "API_KEY": {"ApiKeyAuthParameters": {"ApiKeyName": "HEADER", "ApiKeyValue": "VALUE"}},
    "BASIC": {"BasicAuthParameters": {"Username": "USER", "Password": "PASSWORD"}},
    "OAUTH_CLIENT_CREDENTIALS": {
        "OAuthParameters": {
            "AuthorizationEndpoint": "URL",
            "HttpMethod": "POST",
            "ClientParameters": {"ClientID": "ID", "ClientSecret": "SECRET"},
        }
    },
}


class Fault(NamedTuple):
    finding: str
    fix: str


def fault(deployment: Deployment, targets: "list[TargetOutputTypeDef]") -> Fault | None:
    # The listings need no permission on each destination, and show no part of a credential.
    events = deployment.aws.events
    for arn in (each["Arn"] for each in targets if ":api-destination/" in each["Arn"]):
        name = arn.split("/")[1]
        listed = events.list_api_destinations(NamePrefix=name)["ApiDestinations"]
        if not (destination := next((it for it in listed if it["Name"] == name), None)):
            return Fault(f"its API destination {name} is gone", "Restore it.")
        name = destination["ConnectionArn"].split("/")[1]
        connections = events.list_connections(NamePrefix=name)["Connections"]
        if not (connection := next((it for it in connections if it["Name"] == name), None)):
            return Fault(f"its connection {name} is gone", "Restore it.")
        if (state := connection["ConnectionState"]) not in _WORKING:
            fix = (
                "Wait until that is over." if state in _CHANGING else _cure(deployment, connection)
            )
            return Fault(f"its connection is {state}, so nothing is delivered", fix)
        if destination["ApiDestinationState"] != "ACTIVE":
            return Fault("its API destination is inactive", _cure(deployment, connection))
    return None


def _cure(deployment: Deployment, connection: "ConnectionTypeDef") -> str:
    kind = connection["AuthorizationType"]
    return (
        "One 401 or 407 does that, and a deploy that changes nothing doesn't undo it. Make the "
        f"backend accept the credential, save it in auth.json as {json.dumps(_CREDENTIALS[kind])}, "
        f"and run `aws events update-connection --region {deployment.region} --name "
        f"{connection['Name']} --authorization-type {kind} --auth-parameters file://auth.json`."
    )
