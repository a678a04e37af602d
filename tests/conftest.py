import functools
import gc
import os
from unittest.mock import patch

import jsonpath_ng.ext
import pytest
from botocore.hooks import EventAliaser, NodeList
from botocore.loaders import create_loader
from moto.core.utils import method_names_from_class

from tests.support.rig import Rig
from votinova_cli.local.cloud import OFFLINE, emulated_aws

pytest_plugins = ["tests.support.fixtures"]

# Whatever escapes a mock finds dummy keys and a closed port on this machine.
for name in [name for name in os.environ if name.startswith(("AWS_", "VOTINOVA_", "CDK_"))]:
    del os.environ[name]
os.environ.update(
    OFFLINE,
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    CDK_DISABLE_CLI_TELEMETRY="true",
    CDK_DISABLE_STACK_TRACE="1",  # recording where each token was made slows a synth by an eighth
    CDK_DISABLE_VERSION_CHECK="true",
    CDK_NOTICES="false",
    JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION="20",
)

# A file's tests run in one worker. The CDK starts slowly, so the files that need it share two
# workers. Keep those two groups about equally long, since the longer one ends the run.
GROUPS = {
    "alarms": (
        "cdk/test_alarm_stories.py",
        "cdk/test_subscribe.py",
        "cdk/test_targets.py",
        "docs/",
        "simulation/test_outcomes.py",
        "released/",
        "tracking/",
    ),
    "synth": ("cdk/", "deploy/test_template.py", "examples/test_archive.py"),
}
# These run on moto and don't need the CDK, so they stay out of their folder's group.
UNGROUPED = ("tracking/test_deployed_",)
# These take longest. Much of a deploy test is waiting, in which other files can run.
FIRST = (
    *("deploy/test_deploy.py", "synth", "alarms", "deploy/test_audit.py", "deploy/test_node.py"),
    *("cli/test_reload.py", "functions/test_crashes.py", "tracking/test_deployed_commands.py"),
    *("cli/test_surroundings.py", "functions/test_backlog.py", "simulation/test_episodes.py"),
    *("tracking/test_deployed_sessions.py", "deploy/test_wheel.py"),
    "cli/test_large_ledger.py",
)


def group_of(item):
    name = item.nodeid.partition("::")[0].removeprefix("tests/")
    if name.startswith(UNGROUPED):
        return name
    return next((group for group, files in GROUPS.items() if name.startswith(files)), name)


def rank_of(item):
    group = group_of(item)
    return FIRST.index(group) if group in FIRST else len(FIRST)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    items.sort(key=rank_of)
    # By default, much of the time goes on collections that walk all of the CDK and moto.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_sessionfinish():
    gc.freeze()  # pytest ends with five full collections, which take each worker two seconds


@pytest.fixture
def rig():
    with emulated_aws():
        yield Rig()


@pytest.fixture(scope="session", autouse=True)
def one_loader_for_all_sessions():
    """Each botocore session would read the same service models again, for 0.3 s a test."""
    loader = create_loader()
    with patch("botocore.session.create_loader", lambda *path: loader):
        yield


@pytest.fixture(scope="session", autouse=True)
def one_table_of_aliases_for_all_sessions():
    """Each session and client would work out the same names of botocore's events again."""
    aliaser = EventAliaser(None)
    alias = functools.cache(aliaser._alias_event_name)
    with patch.object(EventAliaser, "_alias_event_name", staticmethod(alias)):
        yield


@pytest.fixture(scope="session", autouse=True)
def one_parse_of_each_json_path():
    """moto would parse the same eight JSON paths again for each event that a rule matches."""
    with patch("jsonpath_ng.ext.parse", functools.cache(jsonpath_ng.ext.parse)):
        yield


@pytest.fixture(scope="session", autouse=True)
def one_list_of_each_services_actions():
    """moto would inspect a service's class again for each request."""
    with patch(
        "moto.core.responses.method_names_from_class", functools.cache(method_names_from_class)
    ):
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_copies_of_botocores_hooks():
    """Each new client copies hundreds of lists of hooks, which the generic `copy` does slowly."""

    def copy_of(hooks):
        return NodeList(hooks.first[:], hooks.middle[:], hooks.last[:])

    with patch.object(NodeList, "__copy__", copy_of):
        yield
