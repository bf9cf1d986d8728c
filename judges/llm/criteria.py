"""Asking a model for one task's criteria, and reading them."""

import re
from collections.abc import Sequence
from typing import Any

from ...schemas.calls import CriteriaRequest
from ...schemas.facts import Rollout
from .completions import Question
from .prompting import as_data, filled, json_reply, list_schema, record_schema, text_schema
from .replies import first_of, last_value, last_with, lowered, text_of
from .transcript import LONGEST_TASK, final_answer, shortened, shown_messages, task_text
from .visibility import as_judged

_SIGNS = {"positive_rubrics": 1, "negative_rubrics": -1}
_SIGNED_FORM = json_reply(
    '{"positive_rubrics": [{"title": "...", "description": "..."}], '
    '"negative_rubrics": [{"title": "...", "description": "..."}]}'
)
_WEIGHTED_FORM = json_reply('{"criteria": [{"criterion": "...", "weight": 1, "quote": "..."}]}')


def _filled(template: str, request: CriteriaRequest, **fields: str) -> str:
    rubrics = ({"description": rubric.criterion, "weight": rubric.weight} for rubric in request.rubrics)
    question = as_data("question", [task_text(request.task, LONGEST_TASK)])
    return filled(
        template, question=question, existing=as_data("existing", rubrics), limit=str(request.limit), **fields
    )


def _answers(rollouts: Sequence[Rollout], longest: int | None) -> str:
    return as_data("responses", (shortened(final_answer(rollout), longest) for rollout in rollouts))


def contrast_question(template: str, request: CriteriaRequest, longest: int | None, *, whole: bool) -> Question:
    judged = (as_judged(rollout, request.task, request.style) for rollout in request.rollouts)
    played = (rollout.model_copy(update={"messages": rollout.played}) for rollout in judged)
    transcripts = (shown_messages(rollout, longest)[0] for rollout in played)
    responses = as_data("responses", transcripts) if whole else _answers(request.rollouts, longest)
    listed = list_schema(record_schema(title=text_schema(60), description=text_schema(400)), request.limit)
    prompt = _filled(template, request, responses=responses)
    return Question(f"{prompt}\n\n{_SIGNED_FORM}", record_schema(**dict.fromkeys(_SIGNS, listed)))


def _weighted_question(prompt: str, limit: int) -> Question:
    item = record_schema(criterion=text_schema(400), weight={"type": "integer"}, quote=text_schema(300))
    return Question(f"{prompt}\n\n{_WEIGHTED_FORM}", record_schema(criteria=list_schema(item, limit)))


def elicit_question(template: str, request: CriteriaRequest, longest: int | None) -> Question:
    return _weighted_question(_filled(template, request, responses=_answers(request.rollouts, longest)), request.limit)


def merge_question(template: str, request: CriteriaRequest) -> Question:
    return _weighted_question(_filled(template, request, criteria=as_data("criteria", request.criteria)), request.limit)


def read_signed(reply: str) -> list[dict[str, Any]] | None:
    """Parses positive and negative criteria. Empty lists are an answer, and the lifecycle checks each item."""
    record = last_with(reply, *_SIGNS)
    lists = {sign: (record or {}).get(name) or [] for name, sign in _SIGNS.items()}
    if record is None or not all(isinstance(items, list) for items in lists.values()):
        return None
    records = ((lowered(item) or {"description": item}, sign) for sign, items in lists.items() for item in items)
    return [
        {
            "title": text_of(one.get("title")),
            "description": text_of(first_of(one, "description", "criterion")),
            "weight": sign,
        }
        for one, sign in records
    ]


def _weight(value: Any) -> float:
    """The weight, or 0 if it is not a plain positive number."""
    text = str(value).strip()
    return float(text) if re.fullmatch(r"\+?\d{1,9}(\.\d*)?", text) else 0.0


def read_weighted(reply: str) -> list[dict[str, Any]] | None:
    """Parses weighted criteria. An empty list is an answer, and a list of nothing usable is None."""
    items = last_value(reply, "criteria")
    if not isinstance(items, list):
        return None
    usable = []
    for record in map(lowered, items):
        criterion = text_of(first_of(record, "criterion", "description"))
        weight = _weight(first_of(record, "weight", "points"))
        if criterion and weight:
            usable.append({"criterion": criterion, "weight": weight, "quote": text_of(record.get("quote"))})
    return None if items and not usable else usable
