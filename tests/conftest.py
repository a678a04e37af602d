import gc
import os
from unittest.mock import patch

import pytest
from botocore.loaders import create_loader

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
    CDK_DISABLE_VERSION_CHECK="true",
    CDK_NOTICES="false",
    JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION="20",
)

# These take longest, and much of that is waiting, in which other files can run.
FIRST = ("deploy/test_deploy.py", "synth", "deploy/test_audit.py", "deploy/test_node.py")
SYNTHESISING = ("cdk/", "docs/", "released/", "deploy/test_template.py", "examples/test_archive.py")


def group_of(item):
    """A file's tests run in one worker. So do all that synthesise, since the CDK starts slowly."""
    name = item.nodeid.partition("::")[0].removeprefix("tests/")
    return "synth" if name.startswith(SYNTHESISING) else name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    items.sort(key=lambda it: FIRST.index(name) if (name := group_of(it)) in FIRST else len(FIRST))
    # By default, much of the time goes on collections that walk all of the CDK and moto.
    gc.freeze()
    gc.set_threshold(20_000)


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
