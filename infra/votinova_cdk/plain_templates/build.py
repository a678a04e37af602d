"""Writes the files of a release: two plain templates, the functions' zip, and the event's types.

Usage, in a clone: python -m votinova_cdk.plain_templates.build FOLDER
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
        # Without whitespace, it fits the 51,200 bytes of a direct upload.
        text = json.dumps(module.make_template(), separators=(",", ":"))
        (folder / f"{name}.json").write_text(text + "\n", encoding="utf-8")
    types = make_types(json.loads(_SCHEMA.read_text(encoding="utf-8")))
    (folder / "event.d.ts").write_text(types, encoding="utf-8")
    with ZipFile(folder / "code.zip", "w") as archive:
        for path in sorted(each for each in asset.folder().rglob("*") if each.is_file()):
            # A ZipInfo made by hand has a fixed date, so the same code gives the same zip.
            entry = ZipInfo(path.relative_to(asset.folder()).as_posix())
            entry.external_attr = 0o100644 << 16  # Lambda runs as another user
            archive.writestr(entry, path.read_bytes(), ZIP_DEFLATED)


def make_types(schema: Json) -> str:
    known = "".join(f'\n  | "{each}"' for each in CATALOGUE)
    return (
        "// Generated from event.schema.json.\n\n"
        "/** The last member admits newer types, and keeps the editor's hints. */\n"
        f"export type VotinovaEventType ={known}\n  | (string & {{}});\n\n"
        f"/** {schema['title']} */\nexport interface VotinovaEvent {_type('', schema)}\n"
    )


def _type(name: str, schema: Json) -> str:
    if schema["type"] != "object":
        return "VotinovaEventType" if name in _OF_TYPES else _SIMPLE[schema["type"]]
    lines = []
    for field, definition in schema["properties"].items():
        mark = "" if field in schema["required"] else "?"
        lines += [f"/** {definition['description']} */"] if "description" in definition else []
        lines.append(f"{json.dumps(field)}{mark}: {_type(field, definition)};")
    lines += ["[field: string]: unknown;"] if schema.get("additionalProperties") else []
    return "{\n" + textwrap.indent("\n".join(lines), "  ") + "\n}"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write(Path(sys.argv[1]))
