"""Writes the files of a release into a folder.

The files are two plain CloudFormation templates, the functions' zip, and TypeScript types for the
event.

Usage, in a clone of the repository: python -m votinova_cdk.plain_templates.build FOLDER
"""

import json
import sys
import textwrap
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from votinova_receiver.protocol.contract import CATALOGUE

from ..resources import asset
from . import receiver, subscription
from .plain import Json

_SCHEMA = Path(__file__).parents[3] / "docs" / "event.schema.json"
_SIMPLE = {"string": "string", "integer": "number", "array": "unknown[]"}
_OF_TYPES = ("detail-type", "event")


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, module in (("template", receiver), ("subscription", subscription)):
        # Leave out whitespace, so that the template fits CloudFormation's limit of 51,200 bytes for
        # a template that isn't uploaded through S3.
        text = json.dumps(module.make_template(), separators=(",", ":"))
        (folder / f"{name}.json").write_text(text + "\n", encoding="utf-8")
    types = make_types(json.loads(_SCHEMA.read_text(encoding="utf-8")))
    (folder / "event.d.ts").write_text(types, encoding="utf-8")
    with ZipFile(folder / "code.zip", "w") as archive:
        for path in sorted(file for file in asset.folder().rglob("*") if file.is_file()):
            # A new ZipInfo has a fixed date rather than the file's date, so the same code always
            # gives the same zip.
            entry = ZipInfo(path.relative_to(asset.folder()).as_posix())
            entry.external_attr = 0o100644 << 16  # world-readable, as Lambda runs as another user
            archive.writestr(entry, path.read_bytes(), ZIP_DEFLATED)


def make_types(schema: Json) -> str:
    known = "".join(f'\n  | "{event_type}"' for event_type in CATALOGUE)
    return (
        "// Generated from event.schema.json.\n\n"
        "/** `string & {}` accepts newer event types, without losing autocompletion. */\n"
        f"export type VotinovaEventType ={known}\n  | (string & {{}});\n\n"
        f"/** {schema['title']} */\nexport interface VotinovaEvent {_type('', schema)}\n"
    )


def _type(name: str, schema: Json) -> str:
    if schema["type"] != "object":
        return "VotinovaEventType" if name in _OF_TYPES else _SIMPLE[schema["type"]]
    lines = []
    for field, definition in schema["properties"].items():
        mark = "" if field in schema["required"] else "?"
        if "description" in definition:
            lines.append(f"/** {definition['description']} */")
        lines.append(f"{json.dumps(field)}{mark}: {_type(field, definition)};")
    if schema.get("additionalProperties"):
        lines.append("[field: string]: unknown;")
    return "{\n" + textwrap.indent("\n".join(lines), "  ") + "\n}"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write(Path(sys.argv[1]))
