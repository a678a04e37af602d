"""A Python function for one job, whose zip the synth builds and checks."""

import functools
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tomllib import TOMLDecodeError
from typing import Any, cast

import jsii
from aws_cdk import (
    Annotations,
    Aspects,
    Duration,
    IAspect,
    RemovalPolicy,
    Stack,
    Stage,
    TreeInspector,
)
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from aws_cdk import aws_s3 as s3
from constructs import Construct, IConstruct

from votinova_receiver import VotinovaError
from votinova_shared.zips.import_check import Surroundings, find_problems
from votinova_shared.zips.lambda_python import IN_THE_LAYER
from votinova_shared.zips.location import REQUIREMENTS, TIMEOUT, Location, absolute
from votinova_shared.zips.syntax import parse

from ..bundling.bundle import Bundle
from ..policy import acknowledge_nag
from ..resources import asset
from ..validation import ConfigurationError, require

RUNS_ONCE = re.compile(r"python3\.(1[1-9]|[2-9]\d)")  # the runtimes that take the layer
_AFTER_OTHER_ASPECTS = 900  # which may add layers. Those that only read have 1000.
_shared_bundle = functools.cache(Bundle)  # functions often share a folder


class ConsumerFunction(lambda_.Function):
    """A Python function with its dependencies. Subscribing it gives it the consumer API.

    The synth installs its packages for its own runtime and architecture, without Docker, and
    refuses a zip that it knows wouldn't start.

    Args:
        scope: The stack or construct that holds the function.
        id: Its id there. With the id of a plain function, it takes that one's place and records.
        entry: The file and the function, as for `dev --handler`: `"src/reports.py:handler"`.
        root: The top of the zip. Default: the file's folder or, if the file imports from its own
            package, the folder above that package.
        requirements: A requirements file, or a `pyproject.toml`, whose `uv.lock` then counts.
            Default: the `requirements.txt` at the top, if there is one.
        exclude: Patterns as in a `.gitignore` at the top. What git ignores stays out anyway, and
            `!` brings it back.
        properties: Those of `lambda_.Function`, but for `code`. The defaults are Python 3.13 on
            Arm, 512 MB, 30 seconds, and a log group that keeps a month and goes with the stack.
    """

    own_handler: str
    """The name of the function in `entry`, even if `handler` puts a wrapper in front of it."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        entry: str,
        *,
        root: str | os.PathLike[str] | None = None,
        requirements: str | os.PathLike[str] | None = None,
        exclude: Sequence[str] = (),
        **properties: Any,
    ) -> None:
        given = {name: value for name, value in properties.items() if value is not None}
        require("code" not in given, f"{id} makes its own code. To pass that, use a Function.")
        require(not isinstance(exclude, str), f"{id}: exclude must be a list of patterns.")
        settings: dict[str, Any] = {
            "runtime": asset.RUNTIME,
            "architecture": lambda_.Architecture.ARM_64,
            "memory_size": 512,
            "timeout": Duration.seconds(TIMEOUT),
        } | given
        if not (python := RUNS_ONCE.fullmatch(runtime := settings["runtime"].name)):
            raise ConfigurationError(f"{id} needs Python 3.11 or later, not {runtime}.")
        bundle = None
        try:
            location = _locate(entry, root)
            # `cdk ls`, `cdk destroy` and unit tests need no zip, and so no package index.
            if Stack.of(scope).bundling_required:
                bundle = _shared_bundle(
                    location.root,
                    _requirements(location, requirements),
                    tuple(exclude),
                    (3, int(python[1])),
                    settings["architecture"].name,
                    Path(cast(Stage, scope.node.root).outdir).resolve(),
                )
                bundle.room_beside(layers=0)
        except (VotinovaError, OSError, TOMLDecodeError) as error:
            raise ConfigurationError(f"{id}: {error}") from None
        if not given.keys() & {"log_group", "log_retention", "log_removal_policy"}:
            settings["log_group"] = logs.LogGroup(
                scope,
                f"{id}Log",
                retention=logs.RetentionDays.ONE_MONTH,
                removal_policy=RemovalPolicy.DESTROY,
            )
        own_handler = f"{location.module}.{location.function}"
        settings.setdefault("handler", own_handler)
        super().__init__(scope, id, code=_NotBundled(), **settings)
        self.own_handler = own_handler
        _acknowledge_defaults(self, given)
        if bundle:
            _report_lock_files(self, bundle)
            aspects = Aspects.of(cast(lambda_.CfnFunction, self.node.default_child))
            aspects.add(_AddCode(self, location, bundle), priority=_AFTER_OTHER_ASPECTS)


def _acknowledge_defaults(function: ConsumerFunction, given: dict[str, Any]) -> None:
    """cdk-nag still reports a role or a runtime that the app chose."""
    if "role" not in given:
        policy = "arn:<AWS::Partition>:iam::aws:policy/service-role/AWSLambdaBasicExecutionRole"
        acknowledge_nag(function, f"IAM4[Policy::{policy}]", "It allows only writing logs.")
    if "runtime" not in given:
        acknowledge_nag(function, "L1", "The tested Python, which Lambda supports until June 2029.")


def _report_lock_files(function: ConsumerFunction, bundle: Bundle) -> None:
    for notice in bundle.notices:
        if notice.is_warning:
            Annotations.of(function).add_warning_v2("votinova:lockFile", notice.text)
        else:
            Annotations.of(function).add_info_v2("votinova:lockFile", notice.text)


class _NotBundled(lambda_.Code):
    """S3 allows no bucket of this name, so a template without the real zip can't be deployed."""

    def bind(self, scope: Construct) -> lambda_.CodeConfig:
        nowhere = s3.Location(bucket_name="sthree-not-bundled", object_key="synthesise-again.zip")
        return lambda_.CodeConfig(s3_location=nowhere)


@jsii.implements(IAspect)
class _AddCode:
    """Checks the zip and adds it, once the app has given the function all of its layers."""

    def __init__(self, function: ConsumerFunction, location: Location, bundle: Bundle) -> None:
        self._function, self._location, self._bundle = function, location, bundle

    def visit(self, node: IConstruct) -> None:
        function, bundle = self._function, self._bundle
        if function.node.try_find_child("Code"):  # an app can be synthesised twice
            return
        stack, defined = Stack.of(function), cast(lambda_.CfnFunction, node)
        layers = [str(layer) for layer in stack.resolve(defined.layers) or ()]
        others = [layer for layer in layers if asset.LAYER_ID not in layer]
        has_ours = others != layers
        if bundle.needs_the_layer and not has_ours:
            asset.add_layer(function)
            has_ours = True
        around = Surroundings(
            is_in_our_layer=(IN_THE_LAYER if has_ours else ()).__contains__,
            has_other_layers=bool(others),
            has_pythonpath="PYTHONPATH" in variables_of(defined),
            called_module=str(defined.handler).rpartition(".")[0].replace("/", "."),
        )
        problems = find_problems(bundle.zip, self._location, around)
        certain = "".join(f"\n  {problem.text}" for problem in problems if problem.is_certain)
        require(not certain, f"{function.node.id} wouldn't work on Lambda:{certain}")
        for problem in problems:
            Annotations.of(function).add_warning_v2("votinova:mayNotStart", problem.text)
        room = bundle.room_beside(layers=asset.size() if has_ours else 0)
        # Another layer's size is unknown, so any bytecode could be too much beside it.
        folder, digest = bundle.folder_and_hash(0 if others else room)
        code = lambda_.Code.from_asset(str(asset.lasting(stack, folder, digest)), asset_hash=digest)
        place = cast(s3.Location, code.bind(function).s3_location)
        defined.code = defined.CodeProperty(s3_bucket=place.bucket_name, s3_key=place.object_key)
        code.bind_to_resource(defined)


def variables_of(function: lambda_.CfnFunction) -> Any:
    """From Python, its property `environment` always reads as empty."""
    function.inspect(inspector := TreeInspector())
    properties = inspector.attributes["aws:cdk:cloudformation:props"]
    return (Stack.of(function).resolve(properties.get("environment")) or {}).get("variables", {})


def _locate(entry: str, root: str | os.PathLike[str] | None) -> Location:
    location = Location.parse(entry, root)
    if not location.file:
        raise ConfigurationError("It needs its handler's file, as in src/consumer.py:handler.")
    # The check of the imports reports a file that this Python can't parse.
    is_defined = True
    with suppress(SyntaxError, ValueError):
        is_defined = parse(location.file).may_define(location.function)
    require(is_defined, f"{location.file} has no function {location.function}.")
    top = location.root
    require(
        root or top == location.folder or not location.start.is_relative_to(top),
        f"Its handler imports from its own package, so its zip would hold all of {top}. If that "
        f'is right, pass root="{os.path.relpath(top)}".',
    )
    return location


def _requirements(location: Location, given: str | os.PathLike[str] | None) -> Path | None:
    top = location.root
    listed = [path for path in top.iterdir() if path.name.lower() == REQUIREMENTS]
    if given is not None or listed:
        file = top / REQUIREMENTS if given is None else absolute(given)
        require(
            given is not None or file in listed,
            f"{listed and listed[0]} must be spelled {REQUIREMENTS}, or passed as requirements=.",
        )
        require(file.is_file(), f"{file} is no file, or a link that leads to none.")
    # One in a folder nearby was surely meant for this function, and would be ignored.
    for folder in location.folders_up_to_the_project()[:-1] if given is None else ():
        stray, is_inside = folder / REQUIREMENTS, folder.is_relative_to(top)
        require(
            folder == top or not stray.exists() or (listed and not is_inside),
            f"{stray} won't be installed, since the zip begins at {top}. If that is the wrong top, "
            f'pass root="{os.path.relpath(folder)}". Otherwise name a file in requirements=.',
        )
    return file if given is not None or listed else None
