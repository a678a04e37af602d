"""A consumer in one line. Its packages come from wheels that the tests make, not from an index."""

import shutil
import stat
import zipfile
from pathlib import Path

import pytest
from aws_cdk import App, Duration, Stack, Stage
from aws_cdk import aws_ecr as ecr
from aws_cdk import aws_events_targets as cdk_targets
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs

from tests.support.synth import function, only, own_stack, resources, template
from votinova_cdk import ConfigurationError, ConsumerFunction

ENTRY = "src/lms.py:handler"
FROM_WHEELS = "--no-index\n--find-links ../wheels\n"


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def make_wheel(name, tag="py3-none-any", requires=""):
    """Its module holds its tag, and it has a command, into which uv writes a path."""
    info = f"{name}-1.dist-info"
    files = {
        f"{name}.py": tag,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{requires}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,{len(text)}\n" for path, text in files.items())
    with zipfile.ZipFile(f"wheels/{name}-1-{tag}.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "one" / "wheels").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "one")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    write({"src/lms.py": "def handler(event, context): pass"})


def zip_of(entry=ENTRY, app=None, **properties):
    stack = Stack(app or App(), "Shop")
    ConsumerFunction(stack, "Lms", entry, **properties)
    key = only(template(stack), "Lambda::Function")["Code"]["S3Key"]
    return Path(Stage.of(stack).outdir, f"asset.{key.removesuffix('.zip')}")


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def subscribed(make, **more):
    stack, receiver = own_stack()
    receiver.subscribe("Lms", events=["*"], target=make(stack), **more)
    return template(stack)


def one_line(stack, **properties):
    return ConsumerFunction(stack, "Lms", ENTRY, **properties)


def variables(document):
    return only(document, "Lambda::Function", "Lms")["Environment"]["Variables"]


def test_its_defaults():
    document = subscribed(one_line)
    defined = only(document, "Lambda::Function", "Lms")
    expected = {"Runtime": "python3.13", "Architectures": ["arm64"], "MemorySize": 512}
    assert defined.items() >= (expected | {"Timeout": 30, "Handler": "lms.handler"}).items()
    log_group = document["Resources"][defined["LoggingConfig"]["LogGroup"]["Ref"]]
    assert log_group["Properties"]["RetentionInDays"] == 30
    assert log_group["DeletionPolicy"] == "Delete"


def test_it_takes_the_properties_of_a_function():
    stack = Stack(App(), "Shop")
    own = {"timeout": Duration.minutes(2), "log_group": logs.LogGroup(stack, "Own")}
    one_line(stack, environment={"A": "b"}, **own)
    document = template(stack)
    assert only(document, "Lambda::Function")["Timeout"] == 120
    assert variables(document) == {"A": "b"}
    assert len(resources(document, "Logs::LogGroup")) == 1


@pytest.mark.parametrize(
    "target", [lambda it: it, lambda it: it.add_alias("live"), cdk_targets.LambdaFunction]
)
def test_subscribing_it_gives_it_the_consumer_api(target):
    document = subscribed(lambda stack: target(one_line(stack)))
    assert only(document, "Lambda::Function", "Lms")["Layers"]
    assert "VOTINOVA_IDEMPOTENCY_TABLE" in variables(document)
    assert resources(document, "SSM::Parameter")


def test_unless_the_app_declines_that():
    assert not resources(subscribed(one_line, consumer_api=False), "Lambda::LayerVersion")


def test_it_takes_a_plain_functions_place_and_keeps_all_its_resources():
    before = subscribed(lambda stack: function(stack, "Lms"), consumer_api=True)
    after = subscribed(one_line)
    assert before["Resources"].keys() < after["Resources"].keys()
    for kind in ("DynamoDB::Table", "SQS::Queue", "SSM::Parameter"):
        assert resources(before, kind) == resources(after, kind)


@pytest.mark.parametrize(
    ("properties", "tag"),
    [
        ({}, "cp313-cp313-manylinux_2_34_aarch64"),
        ({"architecture": lambda_.Architecture.X86_64}, "cp313-cp313-manylinux_2_17_x86_64"),
        ({"runtime": lambda_.Runtime.PYTHON_3_11}, "cp311-cp311-manylinux_2_17_aarch64"),
    ],
)
def test_it_installs_for_its_own_runtime_and_architecture(properties, tag):
    for each in (tag, "cp313-cp313-manylinux_2_39_aarch64", "cp311-cp311-manylinux_2_28_aarch64"):
        make_wheel("driver", each, 'Requires-Dist: windows; sys_platform == "win32"\n')
    write({"src/requirements.txt": FROM_WHEELS + "driver"})
    assert files_in(zip_of(**properties))["driver.py"].decode() == tag


def test_another_checkout_gives_the_same_asset_and_any_change_another(tmp_path, monkeypatch):
    for name in ("driver", "second"):
        make_wheel(name)
    write({"src/requirements.txt": FROM_WHEELS + "driver"})
    first = zip_of()
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "another checkout"))
    Path("src/lms.py").chmod(0o600)
    Path("src/requirements.txt").write_text(FROM_WHEELS + "driver # ö", "utf-16", newline="\r\n")
    second = zip_of()
    assert second.name == first.name
    assert files_in(second) == files_in(first)
    assert not [name for name in files_in(second) if "bin/" in name or name.startswith(".")]
    assert all(path.stat().st_mode & stat.S_IROTH for path in second.rglob("*"))
    write({"src/requirements.txt": FROM_WHEELS + "second"})
    third = zip_of()
    write({"src/lms.py": "handler = print"})
    assert len({first.name, third.name, zip_of().name}) == 3


def test_the_projects_own_uv_settings_change_nothing():
    make_wheel("driver")
    write({"src/requirements.txt": FROM_WHEELS + "driver==1"})
    plain = files_in(zip_of())
    write({"uv.toml": "override-dependencies = ['driver==2']\ncompile-bytecode = true"})
    assert files_in(zip_of()) == plain


def test_only_code_goes_into_the_zip():
    junk = [".env", ".git/HEAD", "__pycache__/a.pyc", "env/pyvenv.cfg", "env/lib/a.py"]
    junk += ["cdk.out/a.json", "node_modules/a.js", "build/CACHEDIR.TAG", "out/old.json"]
    write({f"src/{name}": "" for name in [*junk, "bin/tool", "mail/letter.txt", "mail/.token"]})
    write({"shared/words.py": ""})
    Path("src/shared").symlink_to("../shared")
    found = files_in(zip_of(app=App(outdir=str(Path("src/out").absolute()))))
    assert found.keys() == {"lms.py", "bin/tool", "mail/letter.txt", "shared/words.py"}


def test_a_file_of_the_users_wins_and_leaves_uvs_cache_alone():
    make_wheel("driver")
    write({"src/requirements.txt": FROM_WHEELS + "driver", "src/driver.py": "mine"})
    assert files_in(zip_of())["driver.py"] == b"mine"
    Path("src/driver.py").unlink()
    assert files_in(zip_of())["driver.py"] == b"py3-none-any"


def test_a_handler_in_a_package_has_the_top_that_dev_finds():
    write({"src/shop/__init__.py": "", "src/shop/main.py": "from .words import f"})
    document = subscribed(lambda stack: ConsumerFunction(stack, "Lms", "src/shop/main.py:f"))
    assert only(document, "Lambda::Function", "Lms")["Handler"] == "shop.main.f"
    assert "shop/main.py" in files_in(zip_of("src/shop/main.py:f"))
    write({"src/shop/requirements.txt": "driver"})
    with pytest.raises(ConfigurationError, match="won't be installed"):
        zip_of("src/shop/main.py:f")


@pytest.mark.parametrize(
    ("entry", "requirements", "properties", "cause"),
    [
        ("src/gone.py:handler", "", {}, "there is no file .*gone.py"),
        ("src/lms.py", "", {}, "must name a file and a function"),
        ("src/lms.py:handlr", "", {}, "has no function handlr"),
        ("src/relative.py:handler", "", {}, "would hold all of"),
        ("src/jobs/crm.py:handler", "driver", {}, "requirements.txt won't be installed"),
        ("src.lms:handler", "", {}, "needs its handler's file"),
        (ENTRY, FROM_WHEELS + "source", {}, "(?s)source.*no usable wheels"),
        (ENTRY, FROM_WHEELS + "-e ../library", {}, "Building source distributions is disabled"),
        (ENTRY, "--index-url http://127.0.0.1:9/simple\ndriver", {}, "(?s)127.0.0.1:9.*refused"),
        (ENTRY, "", {"runtime": lambda_.Runtime.NODEJS_22_X}, "needs Python 3.11"),
        (ENTRY, "", {"code": lambda_.Code.from_inline("x")}, "makes its own code"),
    ],
)
def test_a_mistake_stops_the_synth(monkeypatch, entry, requirements, properties, cause):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    write({"src/requirements.txt": requirements, "wheels/source-1.tar.gz": ""})
    write({"src/relative.py": "from .lms import handler", "src/jobs/crm.py": "handler = print"})
    write({"library/pyproject.toml": "[project]\nname = 'library'\nversion = '1'"})
    with pytest.raises(ConfigurationError, match=cause):
        zip_of(entry, **properties)


def image(stack, **more):
    repository = ecr.Repository.from_repository_name(stack, "R", "r")
    code = lambda_.DockerImageCode.from_ecr(repository, **more)
    return lambda_.DockerImageFunction(stack, "Lms", code=code)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (one_line, "lms.handler"),
        (lambda stack: one_line(stack, handler="layer.wrap"), "lms.handler"),
        (lambda stack: function(stack, "Lms"), "index.handler"),
        (lambda stack: function(stack, "Lms", environment={"VOTINOVA_HANDLER": "a.b"}), "a.b"),
        (lambda stack: image(stack, cmd=["app.handler"]), "app.handler"),
        (image, None),
    ],
)
def test_the_synth_names_the_handler_where_it_knows_it(make, name):
    assert variables(subscribed(make, consumer_api=True)).get("VOTINOVA_HANDLER") == name


def test_a_layer_that_is_added_after_the_subscription_doesnt_hide_the_handler():
    stack, receiver = own_stack()
    receiver.subscribe(
        "Lms", events=["*"], target=(lms := function(stack, "Lms")), consumer_api=True
    )
    lms.node.default_child.handler = "layer.wrap"
    assert variables(template(stack))["VOTINOVA_HANDLER"] == "index.handler"


def test_written_by_nobody_gives_the_layer_and_the_table_and_declares_nothing():
    document = subscribed(one_line, written_by="nobody")
    assert variables(document) == variables(subscribed(one_line))
    assert only(document, "Lambda::Function", "Lms")["Layers"]
    assert not resources(document, "SSM::Parameter")
    with pytest.raises(ConfigurationError, match="leave deadline out"):
        subscribed(one_line, written_by="nobody", deadline=Duration.minutes(5))


def test_a_written_by_that_comes_too_late_is_refused():
    stack, receiver = own_stack()
    subscription = receiver.subscribe("Lms", events=["*"], target=(lms := one_line(stack)))
    with pytest.raises(ConfigurationError, match="where you first add it"):
        subscription.add_consumer_api(lms, written_by="hand")
