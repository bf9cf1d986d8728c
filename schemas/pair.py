"""A rubric with its skill, as a file or a reflector gives it, before a run has decided anything about it."""

import json
import re
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from .errors import BadInput
from .facts import Rubric
from .validation import validated
from .values import (
    GENERAL,
    LONGEST_NAME,
    Frozen,
    JsonObject,
    Name,
    Text,
    clean_text,
    is_dict,
    is_mapping,
    parsed,
    to_json,
)

ARGUMENT_KEYS = ("arguments", "args", "parameters", "params", "input", "kwargs")
WORDING = ("criterion", "condition", "rule", "capability", "weight", "title", "call")
SKILL_SUFFIX = "/skill"
_LONGEST_ID = LONGEST_NAME - len(SKILL_SUFFIX)
_HEAVIEST = 1_000_000
_OTHER_NAMES = {"description": "criterion", "points": "weight"}


class Pair(Frozen):
    """A rubric with its skill. With no `id`, it gets one from its criterion.

    `refinements` are later wordings of the skill, in order.
    """

    id: Annotated[str, Field(max_length=900)] = ""
    title: Text = ""
    criterion: Annotated[str, Field(min_length=1), BeforeValidator(clean_text)]
    condition: Text = ""
    rule: Text = ""
    capability: Name = GENERAL
    weight: Annotated[float, Field(ge=-_HEAVIEST, le=_HEAVIEST)] = 1.0
    call: Annotated[JsonObject | None, BeforeValidator(parsed)] = None
    task: Name | None = None
    tags: list[Name] = Field(default_factory=list)
    skill: Annotated[Text, AfterValidator(lambda text: text if text.strip() else "")] = ""
    skill_active: bool = False  # For a file's pair. One that a reflector proposes always starts hidden.
    refinements: list[Text] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _by_other_names(cls, values: Any) -> Any:
        if not is_mapping(values):
            return values
        renamed = {other: name for other, name in _OTHER_NAMES.items() if name not in values}
        return {renamed.get(name, name): value for name, value in values.items()}

    @model_validator(mode="after")
    def _name_by_criterion(self) -> Self:
        if not self.id:
            words = re.findall(r"\w+", self.criterion.casefold())
            name = "-".join(words[:6])[:60]
            whole = name and name == "-".join(words)
            self._derive("id", name if whole else f"{name}-{sha256(self.criterion.encode()).hexdigest()[:4]}")
        return self

    @property
    def full_id(self) -> str:
        """Its id in a run, where tasks may each have a rubric of the same name."""
        return self.id if self.task is None else f"{self.task}/{self.id}"

    def as_rubric(self, **fields: Any) -> Rubric:
        """The event that records its wording, with these fields changed."""
        id_ = fields.get("id", self.full_id)
        origin = None if id_ == self.id else self.id
        wording = self.model_dump(include=set(Rubric.model_fields))
        return Rubric.model_validate({**wording, "id": id_, "origin": origin, **fields})


class ProposedPair(Pair):
    """A pair from a reflector. `evidence` names rollouts that have the fault, `counterexamples` some that do not."""

    evidence: list[Name] = Field(default_factory=list)
    counterexamples: list[Name] = Field(default_factory=list)


def expected_call(task: str, number: int, name: str, arguments: Mapping[str, Any]) -> Pair:
    """The rubric that a tool is called with these arguments."""
    call = {"name": name, "arguments": dict(arguments)}
    criterion = f"Calls {name}" + (f" with {to_json(call['arguments'])}." if arguments else ".")
    return Pair(id=f"call-{number}", task=task, criterion=criterion, call=call)


def read_call(given: Any) -> tuple[str, dict[str, Any]] | None:
    """The name and arguments of `{name, arguments}`, of OpenAI's shape, or of a name alone. Else None."""
    call = {"name": given} if isinstance(given, str) else given
    if is_mapping(call) and is_mapping(call.get("function")):
        call = call["function"]
    if not is_mapping(call):
        return None
    name = call.get("name")
    if not isinstance(name, str) or not name.strip():
        return None
    arguments = next((call[key] for key in ARGUMENT_KEYS if call.get(key)), "{}")
    try:
        arguments = json.loads(to_json(parsed(arguments)))
    except (ValueError, RecursionError):
        return None
    return (name.strip(), arguments) if is_dict(arguments) else None


def pair_list(rows: Iterable[Pair | Mapping[str, Any]], where: str) -> list[Pair]:
    """Validates rows as pairs with distinct ids. `where` names their source in messages."""
    pairs: dict[str, Pair] = {}
    for number, row in enumerate(rows, 1):
        pair = validated(Pair, row, f"{where}, rubric {number}")
        if len(pair.full_id) > _LONGEST_ID:
            raise BadInput(f"{where}, rubric {number}: with its task's, its id is over {_LONGEST_ID} characters long.")
        if pair.full_id in pairs:
            raise BadInput(f"{where}, rubric {number}: the id {pair.full_id!r} is used twice.")
        pairs[pair.full_id] = pair
    return list(pairs.values())
