"""Prompt files, and how other people's text is put into them."""

import re
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from ...schemas.errors import BadInput, suggest
from ...schemas.values import to_json

CAPABILITIES = ("Understanding", "Execution", "Verification", "Debugging", "Efficiency")

_FIELD = re.compile(r"\{\{\s*(\w+)\s*\}\}")
# What could close a block of data, or be read by the server's tokenizer as a special token.
_MARKUP = re.compile(r"<(?![\s=\d])|\[(?=/?[A-Z_]{4,}\])")
_OPTIONAL_FIELDS = {"judge": {"reward", "answer"}}


def _packaged() -> dict[str, str]:
    folder = files(__package__ or "").joinpath("prompts")
    return {file.name[:-3]: file.read_text("utf-8") for file in folder.iterdir() if file.name.endswith(".md")}


def _replacement(path: Path, packaged: Mapping[str, str]) -> str:
    """Reads a user's prompt, and checks its fields against the packaged one's."""
    if path.stem not in packaged:
        names = [f"{name}.md" for name in sorted(packaged)]
        hint = suggest(path.name, names) or f" They are {', '.join(names)}."
        raise BadInput(f"{path} replaces no prompt.{hint}")
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as that.") from None
    own = set(_FIELD.findall(packaged[path.stem]))
    optional = _OPTIONAL_FIELDS.get(path.stem, set())
    used = set(_FIELD.findall(text))
    unknown = sorted(used - own - optional)
    if unknown:
        raise BadInput(f"{path}: there is no field {{{{{unknown[0]}}}}}. It has {', '.join(sorted(own | optional))}.")
    missing = sorted(own - optional - used)
    if missing:
        raise BadInput(f"{path}: the field {{{{{missing[0]}}}}} is missing, so the model would not be shown it.")
    return text


def read_prompts(folder: Path | None) -> dict[str, str]:
    """The package's prompts, less those that a file of the same name in `folder` replaces."""
    packaged = _packaged()
    if folder is None:
        return packaged
    own = [path for path in sorted(folder.glob("*.md")) if path.stem != "README" and not path.name.startswith(".")]
    if not own:
        raise BadInput(f"prompts: {folder} is not a folder with .md files, such as judge.md.")
    return packaged | {path.stem: _replacement(path, packaged) for path in own}


def filled(template: str, **fields: str) -> str:
    """Fills in a template's fields, in one pass, so that a field's name in a transcript stays text."""
    return _FIELD.sub(lambda match: fields[match[1]], template).strip()


def as_data(tag: str, records: Iterable[Any]) -> str:
    """A JSON value to a line, between tags. JSON's own escapes keep anything inside from ending a line or the block."""
    lines = (_MARKUP.sub(lambda match: f"\\u{ord(match[0]):04x}", to_json(record)) for record in records)
    return "\n".join([f"<{tag}>", *lines, f"</{tag}>"])


def json_reply(shape: str) -> str:
    """The end of a prompt, which asks for a reply of this shape."""
    return f"Reply with one JSON object and nothing else:\n{shape}"


def record_schema(**properties: Any) -> dict[str, Any]:
    """An object's schema as OpenAI's strict mode wants it: every property required, and no others."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def text_schema(longest: int) -> dict[str, Any]:
    return {"type": "string", "maxLength": longest}


def choice_schema(choices: Iterable[str]) -> dict[str, Any]:
    return {"type": "string", "enum": list(choices)}


def list_schema(items: dict[str, Any], most: int) -> dict[str, Any]:
    return {"type": "array", "items": items, "maxItems": most}


def ids_schema(ids: Iterable[str], most: int) -> dict[str, Any]:
    listed = list(ids)
    return list_schema(choice_schema(listed), most) if listed else list_schema(text_schema(100), 0)
