"""Token ids, loss masks and log-probabilities: lists to their users, and NumPy arrays until someone asks for the list.

As Python lists, the three take 76 bytes a token. As arrays they take 9.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import Annotated, Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, SerializationInfo, WrapValidator, model_serializer

from .values import LARGEST_COUNT, Count, Frozen, as_list

Array = NDArray[Any]
TOKEN_FIELDS: dict[str, type] = {"plain_prompt_ids": int, "token_ids": int, "loss_mask": bool, "logprobs": float}


class Packed(np.ndarray[Any, Any]):
    """A validated, read-only array in the place of a list. It compares as that list does, so that models do."""

    def __eq__(self, other: Any) -> bool:
        return np.array_equal(self, other)

    def __ne__(self, other: Any) -> bool:
        return not np.array_equal(self, other)

    def __bool__(self) -> bool:
        return len(self) > 0

    def __repr__(self) -> str:
        return repr(self.tolist())


def _narrowed(array: Array, item: type, *, copy: bool) -> Array | None:
    """The array in the smallest of the stored types that holds it exactly. None if it is not plainly valid."""
    kind = array.dtype.kind
    if array.ndim != 1:
        return None
    if item is float:
        if kind != "f" or array.itemsize > 8 or not np.isfinite(array).all():
            return None
        with np.errstate(over="ignore", under="ignore"):
            single = array.astype(np.float32, copy=copy)
        is_exact = array.itemsize <= single.itemsize or np.array_equal(single, array)
        return single if is_exact else array.astype(np.float64, copy=copy)
    if item is bool and kind == "b":
        return array.astype(bool, copy=copy)
    largest = 1 if item is bool else LARGEST_COUNT
    if kind not in "iu" or array.min(initial=0) < 0 or array.max(initial=0) > largest:
        return None
    return array.astype(bool if item is bool else np.int32, copy=copy)


def _array_in(value: Any) -> Array | None:
    """The array behind a NumPy array, an Arrow array or a tensor, if it can be had without a list."""
    if not hasattr(value, "__array__") or np.ma.isMaskedArray(value):
        return None
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError):  # A tensor on a GPU, in bf16, or with a gradient.
        return None


def _packed(item: type[Any], value: Any, validate_list: Callable[[Any], list[Any]]) -> Packed:
    """Validates an array as a whole. Anything else goes through Pydantic's list, which names the entry at fault."""
    given = _array_in(value)
    array = None if given is None else _narrowed(given, item, copy=not isinstance(value, Packed))
    if array is None:
        checked: Array = np.array(validate_list(as_list(value)), item)
        array = _narrowed(checked, item, copy=False)
    assert array is not None
    packed = array.view(Packed)
    packed.flags.writeable = False
    return packed


TokenIds = Annotated[list[Count], WrapValidator(partial(_packed, int))]
Flags = Annotated[list[bool], WrapValidator(partial(_packed, bool))]
Floats = Annotated[list[float], WrapValidator(partial(_packed, float))]


class _Unpacking:
    """A token field as an attribute. Its first reader makes the list, which the model then keeps."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, model: BaseModel | None, owner: type) -> list[Any] | None:
        if model is None:  # Or Pydantic would take this for the field's default in a subclass.
            raise AttributeError(self._name)
        value = model.__dict__[self._name]
        if isinstance(value, Packed):
            value = vars(model)[self._name] = value.tolist()
        return value

    def __set__(self, model: BaseModel, value: object) -> NoReturn:
        """Never called on a frozen model. Without it, Python would look in the model's `__dict__` first."""
        raise AttributeError(self._name)


class HasTokens(Frozen):
    """A model with the token fields."""

    def array(self, name: str) -> Array | None:
        """`token_ids`, `loss_mask`, `logprobs` or `plain_prompt_ids` as a new NumPy array, with no list made.

        Ids are int64, and log-probabilities float32 where that is exact, else float64. `torch.from_numpy` takes them.
        """
        if name not in TOKEN_FIELDS:
            raise ValueError(f"There is no array {name!r}. Choose from {', '.join(TOKEN_FIELDS)}.")
        array = stored_array(self.__dict__[name], name)
        return None if array is None else array.astype(np.int64 if TOKEN_FIELDS[name] is int else array.dtype)

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        return ((name, getattr(self, name)) for name in list(self.__dict__))

    @model_serializer(mode="wrap")
    def _with_lists(self, dump: Callable[[Self], Any], info: SerializationInfo):  # noqa: ANN202
        """Dumps the arrays as lists. A return type would replace the model's JSON schema."""
        left_out = info.exclude if isinstance(info.exclude, set) else ()
        packed = [name for name in TOKEN_FIELDS if isinstance(self.__dict__.get(name), Packed)]
        lists = {name: self.__dict__[name].tolist() for name in packed if name not in left_out}
        return dump(self.model_copy(update=lists) if lists else self)

    def _check_tokens(self) -> None:
        ids, mask, logprobs = (self.__dict__[name] for name in ("token_ids", "loss_mask", "logprobs"))
        if (ids is None) != (mask is None) or (logprobs is not None and ids is None):
            raise ValueError("token_ids and loss_mask go together, and logprobs needs both")
        if len({len(values) for values in (ids, mask, logprobs) if values is not None}) > 1:
            raise ValueError("token_ids, loss_mask and logprobs must have one entry for each token, the prompt's too")


for _name in TOKEN_FIELDS:
    setattr(HasTokens, _name, _Unpacking(_name))


def stored_array(value: Any, name: str) -> Array | None:
    """What a model holds in a token field, as an array. A list is checked again, as its reader may have changed it."""
    if value is None:
        return None
    if isinstance(value, Packed):
        return np.asarray(value)
    item = TOKEN_FIELDS[name]
    array = _narrowed(np.array(value, item if item is float or not len(value) else None), item, copy=False)
    if array is None:
        raise ValueError(f"{name} has an entry that the field does not allow")
    return array
