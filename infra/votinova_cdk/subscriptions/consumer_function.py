"""`ConsumerFunction`: a Python Lambda function whose zip is built and checked at synth."""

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

RUNS_ONCE = re.compile(r"python3\.(1[1-9]|[2-9]\d)")  # the `once` decorator needs Python 3.11+
# The priority of the `_AddCode` aspect. It runs after the app's own aspects, so that it sees any
# layers that they add to the function.
_AFTER_OTHER_ASPECTS = 900
# Functions often share a source folder, so each distinct bundle is built only once.
_shared_bundle = functools.cache(Bundle)


class ConsumerFunction(lambda_.Function):
    """A Python Lambda function that is bundled with its dependencies.

    When you subscribe the function, it gets a table that records which deliveries it has finished.
    It also gets a layer with the `once` decorator, which uses that table to skip duplicates.

    The synth installs the packages for the function's runtime and architecture, without Docker. The
    synth fails if it can tell that the function wouldn't start on Lambda.

    Args:
        scope: The stack or construct that holds the function.
        id: The construct's id. When you replace a `lambda_.Function`, reuse the old id to keep the
            existing table and dead-letter queue.
        entry: The handler's file and function, such as `"src/reports.py:handler"`.
        root: The folder that becomes the root of the zip. Default: the handler's folder. If the
            handler imports from its own package, the default is the folder above that package.
        requirements: A requirements file or a `pyproject.toml`. With a `pyproject.toml`, the
            versions come from its `uv.lock`. Default: the `requirements.txt` in the root, if any.
        exclude: Files to leave out, as `.gitignore` patterns relative to the root. Files that git
            ignores are left out too. To include such a file, add a pattern like `!generated.py`.
        properties: Any property of `lambda_.Function` except `code`. The defaults are Python 3.13
            on Arm, 512 MB and 30 seconds. The default log group keeps logs for a month, and is
            deleted with the stack.
    """

    own_handler: str
    """The handler named in `entry`, as `module.function`. Setting the `handler` property, for
    example to a monitoring tool's wrapper, doesn't change this value."""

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
        require(
            "code" not in given,
            f"{id} doesn't accept code=, because it makes its own code asset by zipping the files "
            "for entry=. To supply the code yourself, use a lambda_.Function.",
        )
        require(not isinstance(exclude, str), f"{id}: exclude must be a list of patterns.")
        settings: dict[str, Any] = {
            "runtime": asset.RUNTIME,
            "architecture": lambda_.Architecture.ARM_64,
            "memory_size": 512,
            "timeout": Duration.seconds(TIMEOUT),
        } | given
        runtime = settings["runtime"].name
        python = RUNS_ONCE.fullmatch(runtime)
        if not python:
            raise ConfigurationError(f"{id} needs Python 3.11 or later, not {runtime}.")
        bundle = None
        try:
            location = _locate(entry, root)
            # `cdk ls`, `cdk destroy` and unit tests skip bundling, so they work without access to a
            # package index.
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
    """Suppress cdk-nag's findings about the default role and the default runtime.

    cdk-nag still reports findings about a role or a runtime that the app passed in.
    """
    if "role" not in given:
        policy = "arn:<AWS::Partition>:iam::aws:policy/service-role/AWSLambdaBasicExecutionRole"
        acknowledge_nag(
            function, f"IAM4[Policy::{policy}]", "This AWS managed policy allows only writing logs."
        )
    if "runtime" not in given:
        acknowledge_nag(
            function, "L1", "The default runtime is Python 3.13, which this package is tested on."
        )


def _report_lock_files(function: ConsumerFunction, bundle: Bundle) -> None:
    for notice in bundle.notices:
        if notice.is_warning:
            Annotations.of(function).add_warning_v2("votinova:lockFile", notice.text)
        else:
            Annotations.of(function).add_info_v2("votinova:lockFile", notice.text)


class _NotBundled(lambda_.Code):
    """Placeholder code, which `_AddCode` replaces with the real zip.

    The placeholder can't be deployed by mistake, because S3 forbids bucket names that start with
    `sthree-`.
    """

    def bind(self, scope: Construct) -> lambda_.CodeConfig:
        nowhere = s3.Location(bucket_name="sthree-not-bundled", object_key="synthesise-again.zip")
        return lambda_.CodeConfig(s3_location=nowhere)


@jsii.implements(IAspect)
class _AddCode:
    """Checks the zip and sets it as the function's code, after the app has added all layers."""

    def __init__(self, function: ConsumerFunction, location: Location, bundle: Bundle) -> None:
        self._function = function
        self._location = location
        self._bundle = bundle

    def visit(self, node: IConstruct) -> None:
        function = self._function
        bundle = self._bundle
        if function.node.try_find_child("Code"):  # an earlier synth of this app added the code
            return
        stack = Stack.of(function)
        defined = cast(lambda_.CfnFunction, node)
        layers = [str(layer) for layer in stack.resolve(defined.layers) or ()]
        other_layers = [layer for layer in layers if asset.LAYER_ID not in layer]
        has_our_layer = other_layers != layers
        if bundle.needs_the_layer and not has_our_layer:
            asset.add_layer(function)
            has_our_layer = True
        modules_in_our_layer = IN_THE_LAYER if has_our_layer else ()
        surroundings = Surroundings(
            is_in_our_layer=lambda module: module in modules_in_our_layer,
            has_other_layers=bool(other_layers),
            has_pythonpath="PYTHONPATH" in variables_of(defined),
            called_module=str(defined.handler).rpartition(".")[0].replace("/", "."),
        )
        problems = find_problems(bundle.zip, self._location, surroundings)
        certain = "".join(f"\n  {problem.text}" for problem in problems if problem.is_certain)
        require(not certain, f"{function.node.id} wouldn't work on Lambda:{certain}")
        for problem in problems:
            Annotations.of(function).add_warning_v2("votinova:mayNotStart", problem.text)
        room = bundle.room_beside(layers=asset.size() if has_our_layer else 0)
        # Add as many .pyc files as fit within Lambda's size limit. Add none if the user added
        # layers, because the size of those layers is unknown.
        folder, digest = bundle.folder_and_hash(0 if other_layers else room)
        code = lambda_.Code.from_asset(str(asset.lasting(stack, folder, digest)), asset_hash=digest)
        place = cast(s3.Location, code.bind(function).s3_location)
        defined.code = defined.CodeProperty(s3_bucket=place.bucket_name, s3_key=place.object_key)
        code.bind_to_resource(defined)


def variables_of(function: lambda_.CfnFunction) -> Any:
    """Return the environment variables that are set on the function.

    They are read through a TreeInspector, because `CfnFunction.environment` always appears empty in
    Python.
    """
    inspector = TreeInspector()
    function.inspect(inspector)
    properties = inspector.attributes["aws:cdk:cloudformation:props"]
    environment = Stack.of(function).resolve(properties.get("environment")) or {}
    return environment.get("variables", {})


def _locate(entry: str, root: str | os.PathLike[str] | None) -> Location:
    location = Location.parse(entry, root)
    if not location.file:
        raise ConfigurationError(
            "The function needs its handler's file. Example: entry='src/consumer.py:handler'."
        )
    # If this Python can't parse the file, assume that the handler exists. The later check of the
    # imports reports the syntax error.
    is_defined = True
    with suppress(SyntaxError, ValueError):
        is_defined = parse(location.file).may_define(location.function)
    require(is_defined, f"{location.file} has no function {location.function}.")
    top = location.root
    require(
        root or top == location.folder or not location.start.is_relative_to(top),
        "The handler imports from its own package, so the zip must start at the folder above that "
        f"package. The zip would then hold all of {top}. To accept that, pass "
        f'root="{os.path.relpath(top)}". Otherwise, move the package into a folder such as src/.',
    )
    return location


def _requirements(location: Location, given: str | os.PathLike[str] | None) -> Path | None:
    """Return the requirements file that was given, or else the one in the zip's root, if any."""
    root = location.root
    in_any_case = [path for path in root.iterdir() if path.name.lower() == REQUIREMENTS]
    if given is not None:
        return _require_file(absolute(given))
    file = None
    if in_any_case:
        require(
            root / REQUIREMENTS in in_any_case,
            f"{in_any_case[0]} must be spelled {REQUIREMENTS}, or passed as requirements=.",
        )
        file = _require_file(root / REQUIREMENTS)
    _refuse_stray_requirements(location, root_has_requirements=file is not None)
    return file


def _require_file(path: Path) -> Path:
    require(path.is_file(), f"{path} is not a file, or is a broken link.")
    return path


def _refuse_stray_requirements(location: Location, *, root_has_requirements: bool) -> None:
    """Fail if a requirements.txt near the handler would be silently ignored.

    By default, only the requirements.txt in the zip's root is installed.
    """
    root = location.root
    for folder in location.folders_up_to_the_project()[:-1]:
        is_above_root = not folder.is_relative_to(root)
        if folder == root or (root_has_requirements and is_above_root):
            continue
        stray = folder / REQUIREMENTS
        require(
            not stray.exists(),
            f"{stray} won't be installed, because it isn't in the zip's root folder, {root}. Pass "
            "the file as requirements=. Or change the root with "
            f'root="{os.path.relpath(folder)}".',
        )
