"""The synth's verdict on each layout, held against what a process like Lambda's makes of it."""

import ast
import sys
from pathlib import Path

import pytest
from aws_cdk import App, Stack
from aws_cdk import aws_lambda as lambda_

from tests.support.projects import (
    ENTRY,
    FROM_WHEELS,
    THIS_PYTHON,
    Lambda,
    library,
    make_wheel,
    project,
    pyproject,
    synthesise,
    write,
    zip_in,
)
from tests.support.synth import only, template, warnings
from votinova_cdk import ConsumerFunction
from votinova_cdk.resources import asset
from votinova_cdk.subscriptions import consumer_function
from votinova_shared.zips import lambda_python

pytestmark = pytest.mark.slow
pytest.importorskip("awslambdaric")
ONCE = "from votinova_receiver import once\nhandler = once()(lambda event: None)\n"
PLAIN = "def handler(event, context): pass\n"
JOB = "src/acme/jobs/lms.py"
PACKAGE = {"src/acme/__init__.py": "", "src/acme/db.py": ""}
DRIVER = {"src/requirements.txt": FROM_WHEELS + "driver"}
UV_PROJECT = {
    "pyproject.toml": pyproject(
        "acme", "driver", more="[tool.uv]\nno-index = true\nfind-links = ['wheels']"
    )
}
IGNORED = {".gitignore": "*_pb2.py\nmade/", "src/a_pb2.py": "", "src/made/__init__.py": ""}
GENERATED = library("prices", "from . import a_pb2") | IGNORED
GENERATED |= {"src/requirements.txt": "../prices", "prices/src/prices/a_pb2.py": ""}
LIB_ON_THE_PATH = "import sys; sys.path.append(__file__[:-6] + 'lib')"


def layout(imports, files=None, file="src/lms.py", code=PLAIN, **properties):
    return {file: f"{imports}\n{code}", **(files or {})}, f"{file}:handler", properties


STARTS = {
    "what Lambda has": layout(
        "import boto3, dateutil.tz, os.path, aws_lambda_powertools", code=ONCE
    ),
    "a package": layout("import driver", DRIVER),
    "a pyproject": layout("import driver", UV_PROJECT, requirements="pyproject.toml"),
    "a root": layout("from acme import db", PACKAGE, JOB, root="src"),
    "beside the app": layout("from acme import db", {"acme/db.py": ""}, "acme/lms.py", root="."),
    "relative": layout("from .. import db\nfrom . import *", PACKAGE, JOB),
    "a circle": layout("import a", {"src/a.py": "import b", "src/b.py": "import a"}),
    "an attribute": layout("from acme import db", {"src/acme/__init__.py": "db = 1"}),
    "a lazy attribute": layout(
        "from acme import db", {"src/acme/__init__.py": "def __getattr__(_): return []"}
    ),
    "optional": layout("try: import gone\nexcept ImportError: pass"),
    "for types": layout("import typing\nif typing.TYPE_CHECKING: import gone"),
    "never called": layout("def main(): import gone"),
    "a file that nothing imports": layout("", {"src/test_lms.py": "import gone", "src/x.py": "{%"}),
    "a folder of e-mails": layout("import email.utils", {"src/email/a.txt": ""}, code=ONCE),
    "harmless names": layout(
        "", dict.fromkeys(["src/secrets.py", "src/types.py", "src/a/queue.py"], ""), code=ONCE
    ),
    "brought back": layout("import a_pb2, made", IGNORED, exclude=["!a_pb2.py", "!made"]),
    "a build folder": layout(
        "import db", {".gitignore": "build/", "build/db.py": ""}, "build/lms.py"
    ),
    "its own version": layout(
        "from importlib.metadata import version\nversion('acme')",
        UV_PROJECT,
        requirements="pyproject.toml",
    ),
    "brought back in a local folder": layout(
        "import prices", GENERATED, exclude=["!src/prices/a_pb2.py"]
    ),
    "a global enum": layout(
        "from acme import RED",
        {"src/acme/__init__.py": "import enum\n@enum.global_enum\nclass A(enum.Enum): RED = 1"},
    ),
    "a name from globals()": layout(
        "from acme import db", {"src/acme/__init__.py": "globals().update(db=1)"}
    ),
    "a name that a function sets": layout(
        "from acme import db", {"src/acme/__init__.py": "def f():\n global db\n db = 1\nf()"}
    ),
    "a folder of data": layout("import letters", {"src/letters/a.txt": ""}),
    "a package that hides a dependency's file": layout(
        "from driver import mine", DRIVER | {"src/driver/__init__.py": "mine = 1"}
    ),
    "a hyphen": layout("", file="src/my-job.py"),
    "a wrapper": layout("", {"src/wrap.py": "from lms import handler"}, handler="wrap.handler"),
}
STARTS_WITH_A_WARNING = {
    "a changed path": layout(f"{LIB_ON_THE_PATH}\nimport db", {"src/lib/db.py": ""}),
    "a changed path, under another name": layout(
        "from sys import path as p\np[:0] = [__file__[:-6] + 'lib']\nimport db",
        {"src/lib/db.py": ""},
    ),
    "a changed path, through a variable": layout(
        "import os\np = os.sys.path\np.append(__file__[:-6] + 'lib')\nimport db",
        {"src/lib/db.py": ""},
    ),
    "a Tracer that is never called": layout("from aws_lambda_powertools import Tracer"),
    "a hidden module that it doesn't need": layout("", {"src/calendar.py": ""}),
    "ignored, but optional": layout("try: import a_pb2\nexcept ImportError: pass", IGNORED),
}
REFUSED = {
    "no __init__": (layout("from acme import db", PACKAGE, JOB), 'lms.py imports acme.*root="src"'),
    "a sibling": (
        layout("import shared.db", {"src/shared/db.py": ""}, "src/a/lms.py"),
        'root="src"',
    ),
    "from src": (layout("from src import db", {"src/db.py": ""}), 'root="."'),
    "second in a line": (layout("import os, acme.db", PACKAGE, "src/acme/lms.py"), 'root="src"'),
    "too high a root": (layout("import db", {"src/db.py": ""}, root="."), 'root="src"'),
    "above the root": (layout("from . import db", {"src/db.py": ""}, root="src"), 'root="."'),
    "a pyproject": (layout("import driver", UV_PROJECT), 'requirements="pyproject.toml"'),
    "not listed": (layout("import gone", DRIVER), "add that to src/requirements.txt"),
    "further down": (
        layout("import db", {"src/db.py": "class A:\n import gone"}),
        "db.py imports gone",
    ),
    "in a local folder": (
        layout(
            "import prices",
            library("prices", "import gone") | {"src/requirements.txt": "../prices"},
        ),
        "prices/__init__.py imports gone",
    ),
    "no such member": (layout("from acme import gone", PACKAGE), "imports acme.gone"),
    "no such submodule": (layout("import acme.gone", PACKAGE), "imports acme.gone"),
    "ignored": (layout("import a_pb2", IGNORED), r'git ignores it.*exclude=\["!a_pb2.py"\]'),
    "an ignored package": (layout("import made", IGNORED), r'exclude=\["!made"\]'),
    "ignored, for each event": (
        layout("", IGNORED, code="def handler(*_): import a_pb2"),
        "a_pb2.py is left out",
    ),
    "ignored in a local folder": (layout("import prices", GENERATED), '"!src/prices/a_pb2.py"'),
    "ignored on another path": (
        layout(f"{LIB_ON_THE_PATH}\nimport db", {"src/lib/db.py": "", ".gitignore": "lib/"}),
        "lib .*git ignores",
    ),
    "an extra of Powertools": (
        layout("from aws_lambda_powertools.utilities.parser import parse"),
        "imports pydantic",
    ),
    "Powertools' Tracer": (
        layout("from aws_lambda_powertools import Tracer\ntracer = Tracer()"),
        r"Add aws-lambda-powertools\[tracer\]",
    ),
    "Powertools' Tracer, under another name": (
        layout("import aws_lambda_powertools as tools\ndef make(): tools.Tracer()\nmake()"),
        "aws_xray_sdk isn't in the zip",
    ),
    "missing, beside a harmless use of sys": (
        layout("from sys import stderr # sys.path.append\nimport gone"),
        "imports gone",
    ),
    "a deleted package whose bytecode remains": (
        layout("import gone", {"src/gone/__pycache__/__init__.cpython-313.pyc": ""}),
        "imports gone",
    ),
    "a deleted subpackage whose bytecode remains": (
        layout("from acme import gone", PACKAGE | {"src/acme/gone/__pycache__/a.pyc": ""}),
        "imports acme.gone",
    ),
    "a deleted module that a docstring names": (
        layout("from acme import gone", {"src/acme/__init__.py": "'See gone.'\nprint()"}),
        "imports acme.gone",
    ),
    "a deleted module that its package imports": (
        layout("import acme", {"src/acme/__init__.py": "from . import gone"}),
        "imports acme.gone",
    ),
    "a module that a dependency's folder hides": (
        layout("from utils import mine", DRIVER | {"src/utils.py": "mine = 1"}),
        "utils/__init__.py .*installed .*src/utils.py",
    ),
    "a folder that a dependency's module hides": (
        layout("import driver.mine", DRIVER | {"src/driver/mine.py": ""}),
        "driver.py .*installed .*src/driver/mine.py",
    ),
    "excluded": (layout("import db", {"src/db.py": ""}, exclude=["db.py"]), "it is excluded"),
    "email.py": (layout("", file="src/email.py", code=ONCE), "src/email.py would hide"),
    "calendar.py": (layout("", {"src/calendar.py": ""}, code=ONCE), "src/calendar.py would hide"),
    "logging.py": (layout("", file="src/logging.py"), "in place of .*logging.py"),
    "half a pair": (layout("", {"src/botocore/__init__.py": ""}, code=ONCE), "only one of boto3"),
    "bad syntax": (layout("import db", {"src/db.py": "def ("}), "can't read src/db.py"),
    "no such wrapper": (layout("", handler="wrap.handler"), "Lambda imports wrap"),
}


@pytest.fixture(scope="module")
def on_lambda(tmp_path_factory):
    made = Lambda(tmp_path_factory.mktemp("runtime"))
    with made.aws:
        yield made
        made.aws.shutdown()


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    project(tmp_path, monkeypatch)
    make_wheel("driver", more={"utils/__init__.py": ""})


def stack_of(files, entry, properties):
    write(files)
    return synthesise(entry, runtime=THIS_PYTHON, **properties)


def failure(on_lambda, stack):
    return on_lambda.failure(zip_in(stack), only(template(stack), "Lambda::Function")["Handler"])


@pytest.mark.parametrize("name", [*STARTS, *STARTS_WITH_A_WARNING])
def test_a_layout_that_the_synth_accepts_starts_on_lambda(name, on_lambda):
    stack = stack_of(*(STARTS | STARTS_WITH_A_WARNING)[name])
    assert failure(on_lambda, stack) is None
    assert bool(warnings(stack)) == (name in STARTS_WITH_A_WARNING)


@pytest.mark.parametrize("name", REFUSED)
def test_a_layout_that_the_synth_refuses_would_fail_on_lambda(name, on_lambda, monkeypatch):
    given, message = REFUSED[name]
    with pytest.raises(RuntimeError, match=message):
        stack_of(*given)
    monkeypatch.setattr(consumer_function, "find_problems", lambda *_: [])
    assert failure(on_lambda, stack_of(*given))


def test_each_module_name_that_is_refused_at_the_root_would_break_the_once_decorator(on_lambda):
    write({"src/lms.py": ONCE})
    harmless = []
    for name in lambda_python.loaded_later(sys.version_info[:2]):
        (file := Path("src", f"{name}.py")).touch()
        if not on_lambda.failure(Path("src").absolute(), "lms.handler"):
            harmless.append(name)
        file.unlink()
    # Some builds of Python have these within the program, where no file can hide them.
    assert set(harmless) <= set(sys.builtin_module_names)


def test_a_standard_library_name_that_is_allowed_at_the_root_leaves_the_once_decorator_working(
    on_lambda,
):
    refused = lambda_python.loaded_later(sys.version_info[:2])
    names = [name for name in sys.stdlib_module_names if name not in refused and name[0] != "_"]
    write({"src/lms.py": ONCE} | {f"src/{name}.py": "" for name in names})
    assert on_lambda.failure(Path("src").absolute(), "lms.handler") is None


def test_the_runtime_has_loaded_each_name_that_is_refused_for_a_handler(on_lambda):
    check = f"import sys; assert not {{*{lambda_python.LOADED_FIRST.split()}}} - {{*sys.modules}}"
    write({"src/lms.py": f"{check}\n{PLAIN}"})
    assert on_lambda.failure(Path("src").absolute(), "lms.handler") is None


IMPORT_EACH = """
import importlib
failed = {}
for module in MODULES:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not module.startswith(tuple(f"{package}." for package in failed)):
            failed[module] = error.name
raise SystemExit(repr(failed))
"""


def test_the_listed_parts_of_powertools_are_those_that_need_a_package(on_lambda):
    files = (asset.folder() / "aws_lambda_powertools").rglob("*.py")
    paths = (file.relative_to(asset.folder()).with_suffix("") for file in files)
    modules = {".".join(path.parts).removesuffix(".__init__") for path in paths}
    public = sorted(module for module in modules if "._" not in module)
    write({"src/lms.py": f"MODULES = {public}\n{IMPORT_EACH}"})
    printed = on_lambda.failure(Path("src").absolute(), "lms.f")
    assert ast.literal_eval(printed.splitlines()[-1]) == lambda_python.EXTRAS


def test_a_layer_that_is_added_later_or_a_pythonpath_may_supply_an_import():
    def add_layer(function):
        arn = "arn:aws:lambda:us-east-1:111111111111:layer:pandas:1"
        function.add_layers(lambda_.LayerVersion.from_layer_version_arn(function, "Theirs", arn))

    write({"src/lms.py": f"import pandas\n{PLAIN}"})
    for properties in ({"change": add_layer}, {"environment": {"PYTHONPATH": "/mnt/packages"}}):
        assert "imports pandas" in warnings(synthesise(**properties))[0]


def test_a_function_without_the_layer_is_told_how_to_get_it():
    write({"src/lms.py": ONCE})
    ConsumerFunction(stack := Stack(App(), "Shop"), "Lms", ENTRY)
    with pytest.raises(RuntimeError, match="add_consumer_api"):
        template(stack)


def test_the_standard_library_is_that_of_the_functions_python():
    write({"src/lms.py": f"import cgi\n{PLAIN}"})
    assert not warnings(synthesise(runtime=lambda_.Runtime.PYTHON_3_12))
    with pytest.raises(RuntimeError, match="imports cgi"):
        synthesise()


def test_the_import_check_runs_none_of_the_users_code():
    write(
        {
            "src/lms.py": f"import db\n{PLAIN}",
            "src/db.py": f"open({str(Path('ran').absolute())!r}, 'w')",
        }
    )
    synthesise()
    assert not Path("ran").exists()
