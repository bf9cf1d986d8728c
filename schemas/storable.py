"""The values of a data set's row, as JSON can hold them."""

import math
from hashlib import sha256
from typing import Any

from .values import is_list, is_list_or_tuple, is_mapping


def storable(value: Any) -> Any:
    """The value as JSON can hold it. An image becomes a digest, so that tasks that differ only in theirs stay apart."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if is_mapping(value):
        return {str(name): storable(item) for name, item in value.items()}
    if is_list_or_tuple(value):
        return [storable(item) for item in value]
    if hasattr(value, "tolist"):
        return storable(value.tolist())
    if isinstance(value, bytes) or hasattr(value, "tobytes"):
        digest = sha256(value if isinstance(value, bytes) else value.tobytes()).hexdigest()
        return f"<{type(value).__name__} {digest[:16]}>"
    # The default repr holds an address, which would give the task another id in each process.
    text = str(value)
    return f"<{type(value).__name__}>" if " at 0x" in text else text


def without_nulls(value: Any) -> Any:
    """Removes null fields at any depth, since a table gives each row every field that any row has."""
    if is_mapping(value):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if is_list(value) else value
