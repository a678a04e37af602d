"""The HTTP API: its throttled routes, their access log, and an optional custom domain."""

import json
from dataclasses import dataclass
from typing import cast

from aws_cdk import Token
from aws_cdk import aws_apigatewayv2 as apigw
from aws_cdk import aws_apigatewayv2_integrations as integrations
from aws_cdk import aws_certificatemanager as acm
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_route53 as route53
from aws_cdk import aws_route53_targets as route53_targets
from aws_cdk.aws_cloudwatch import Unit
from constructs import Construct

from votinova_receiver.functions.telemetry import NAMESPACE
from votinova_receiver.settings import ROUTE_PATH
from votinova_shared.manifest import BROKEN, THROTTLED

from ..naming import plain_arn
from ..policy import acknowledge_nag
from ..validation import require, require_resource, require_text

_EPOCH = "$context.requestTimeEpoch"


@dataclass(frozen=True, kw_only=True)
class CustomDomain:
    """A host name of your own for the webhook URL.

    The URL then stays the same if you recreate the stack.
    """

    name: str
    """The host name, such as `hooks.example.com`."""
    certificate: acm.ICertificate
    """An ACM certificate for the name, in the stack's account and region."""
    hosted_zone: route53.IHostedZone | None = None
    """The Route 53 zone in which to create the DNS record. Without a zone, point your own CNAME at
    `receiver.domain.regional_domain_name`."""


def validate_domain(scope: Construct, domain: CustomDomain) -> None:
    require(
        isinstance(domain, CustomDomain) and domain.certificate,
        "domain must be a CustomDomain(name=..., certificate=...).",
    )
    meaning = "a lower-case host name such as hooks.example.com"
    require_text(
        "The domain's name", domain.name, r"([a-z0-9-]+\.)+[a-z0-9-]+", meaning, token=True
    )
    require_resource(scope, "The domain's certificate", domain.certificate, "certificate")
    if domain.hosted_zone is None:
        return
    require(hasattr(domain.hosted_zone, "zone_name"), "hosted_zone must be a zone construct.")
    zone = domain.hosted_zone.zone_name.rstrip(".")
    require(
        Token.is_unresolved(domain.name + zone) or f".{domain.name}".endswith(f".{zone}"),
        f"{domain.name} is not in the zone {zone}.",
    )


def make_api(
    scope: Construct,
    endpoint: str,
    function: lambda_.IFunction,
    access_log: logs.LogGroup,
    throttle: apigw.ThrottleSettings,
) -> tuple[apigw.HttpApi, apigw.HttpStage]:
    api = apigw.HttpApi(scope, "Api", api_name=endpoint, create_default_stage=False)
    integration = integrations.HttpLambdaIntegration("Receiver", function)
    [route] = api.add_routes(
        path=ROUTE_PATH, methods=[apigw.HttpMethod.POST], integration=integration
    )
    # Send every other path to the function too, so that a mistyped webhook URL still works. Create
    # this route second: the integration takes its logical id from the first route, and a new id
    # would make CloudFormation replace the integration.
    any_path = apigw.HttpRoute(
        api, "AnyPath", http_api=api, route_key=apigw.HttpRouteKey.DEFAULT, integration=integration
    )
    for open_route in (route, any_path):
        acknowledge_nag(
            open_route,
            "APIG4",
            "No authorizer is needed: the function verifies Votinova's signature.",
        )
    stage = api.add_stage("Stage", stage_name="$default", auto_deploy=True, throttle=throttle)

    line = {
        "request_id": "$context.requestId",
        "time": "$context.requestTime",
        "epoch": _EPOCH,
        "source_ip": "$context.identity.sourceIp",
        "route": "$context.routeKey",
        "path": "$context.path",
        "status": "$context.status",
        "latency_ms": "$context.responseLatency",
        "error": "$context.error.responseType",
        "integration_status": "$context.integration.integrationStatus",
        "function_status": "$context.integration.status",
        "endpoint": endpoint,
    }
    # Log the time as a JSON number, without quotes. A metric filter below needs a numeric value.
    line_format = json.dumps(line).replace(f'"{_EPOCH}"', _EPOCH)
    cfn_stage = cast(apigw.CfnStage, stage.node.default_child)
    cfn_stage.access_log_settings = apigw.CfnStage.AccessLogSettingsProperty(
        destination_arn=plain_arn(access_log), format=line_format
    )
    # Count failures from the access log, because the function can't report throttles or crashes.
    # Count only the webhook's path, to leave out internet scanners.
    on_our_path = f'$.path = "{ROUTE_PATH}*"'
    for name, value, pattern in (
        ("Throttled", "1", THROTTLED),
        ("Failed", "1", BROKEN),
        ("Failing", "$.epoch", f"({THROTTLED}) || ({BROKEN})"),
    ):
        access_log.add_metric_filter(
            name,
            filter_pattern=logs.FilterPattern.literal(f"{{ ({on_our_path}) && ({pattern}) }}"),
            metric_namespace=NAMESPACE,
            metric_name=name,
            metric_value=value,
            dimensions={"endpoint": "$.endpoint"},
            # The receiver function also writes to some of these metrics, with the unit Count. Use
            # the same unit, because CloudWatch aggregates each unit separately.
            unit=Unit.COUNT,
        )
    return api, stage


def make_domain(
    scope: Construct, domain: CustomDomain, api: apigw.HttpApi, stage: apigw.HttpStage
) -> apigw.DomainName:
    # The API's default URL stays enabled, so that adding a domain doesn't break a URL that is
    # already registered with Votinova.
    name = apigw.DomainName(
        scope, "Domain", domain_name=domain.name, certificate=domain.certificate
    )
    apigw.ApiMapping(scope, "DomainMapping", api=api, domain_name=name, stage=stage)
    if domain.hosted_zone:
        alias = route53_targets.ApiGatewayv2DomainProperties(
            name.regional_domain_name, name.regional_hosted_zone_id
        )
        route53.ARecord(
            scope,
            "DomainRecord",
            zone=domain.hosted_zone,
            record_name=f"{domain.name}.",
            target=route53.RecordTarget.from_alias(alias),
        )
    return name
