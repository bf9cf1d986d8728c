"""Files that hold one JSON object."""

from collections.abc import Container
from typing import Any

from ...schemas.errors import BadInput
from ..files.json_stream import JsonStream
from ..files.source import Source


def require_end(stream: JsonStream) -> None:
    if stream.peek():
        raise BadInput(f"{stream.place()}: there is more after the log's end. Give each log a file of its own.")


def pass_over(stream: JsonStream, levels: int = 2) -> None:
    """Skips a value, holding only one item of a list at a time, down to so many levels."""
    first = stream.peek() if levels else ""
    if first not in ("{", "["):
        stream.value()
        return
    for _ in stream.names() if first == "{" else stream.entries():
        pass_over(stream, levels - 1 if first == "{" else 0)


def object_without(stream: JsonStream, without: Container[str]) -> dict[str, Any]:
    """Reads an object, skipping the members named in `without`, which may be far larger than a record."""
    found: dict[str, Any] = {}
    for name in stream.names():
        if name in without:
            pass_over(stream)
        else:
            found[name] = stream.value()
    return found


def whole_object(source: Source, without: Container[str] = ()) -> dict[str, Any]:
    """Reads a file that is one object. One that is cut off, or has a second log appended, is refused."""
    stream = JsonStream(source.text(), source.path)
    if stream.peek() != "{":
        raise BadInput(f"{stream.place()}: a JSON object is expected here.")
    found = object_without(stream, without)
    require_end(stream)
    return found
