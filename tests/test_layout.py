"""Who may import whom (docs/development.md)."""

import ast
import graphlib
import re
from importlib.util import resolve_name

from tests.support.rig import ROOT


def sources():
    for root in ("lambda_src", "infra"):
        for path in (ROOT / root).rglob("*.py"):
            yield ".".join(path.relative_to(ROOT / root).with_suffix("").parts), path.read_text()


SOURCES = dict(sources())


def imports(module):
    """Our own modules that it imports, also inside functions and for type checking."""
    found = set()
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            found |= {base, *(f"{base}.{name.name}" for name in node.names)}
    return found & SOURCES.keys()


GRAPH = {module: imports(module) for module in SOURCES}


def importers(target):
    return {name for name, used in GRAPH.items() if any(it.startswith(target) for it in used)}


def test_there_is_no_circle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == SOURCES.keys()


def test_imports_point_downward():
    for package in ("votinova_cdk", "votinova_cli"):
        assert all(name.startswith(package) for name in importers(package))
    above = importers("votinova_cli.commands")
    assert {name for name in above if ".commands." not in name} == {"votinova_cli.main"}


def test_only_the_ledger_reads_and_writes_its_table():
    for name, source in SOURCES.items():
        if not name.startswith("votinova_receiver.ledger."):
            assert not re.search(r"ledger\.table\.", source), name
    assert all(".ledger." in name for name in importers("votinova_receiver.ledger.requests"))
