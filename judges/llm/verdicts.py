"""The shape of a judge's reply: what is asked for, and what is understood."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...schemas.calls import MAX_FINDINGS, Finding, Judgement
from ...schemas.values import GENERAL, Outcome, to_json
from .prompting import CAPABILITIES, choice_schema, ids_schema, list_schema, record_schema, text_schema
from .replies import capability_of, first_of, json_values, last_with, lowered, text_of, texts_of

_SPELLINGS: dict[Outcome, tuple[str, ...]] = {
    "pass": ("pass", "passed", "true", "yes", "met", "1", "1.0"),
    "fail": ("fail", "failed", "false", "no", "unmet", "not met", "0", "0.0"),
    "not_applicable": ("not applicable", "n/a", "na", "inapplicable"),
}
_OUTCOMES: dict[str, Outcome] = {word: outcome for outcome, words in _SPELLINGS.items() for word in words}
_ID_KEYS = ("id", "rubric_id", "rubric")
_OUTCOME_KEYS = ("verdict", "outcome", "result", "pass", "passed", "pass_fail", "status", "score")
_DIAGNOSIS_KEYS = ("diagnosis", "faults", "strategies")
_WRAPPERS = ("verdicts", "Verdicts", "results", "rubrics", "judgements", "judgments", "evaluations")
_KINDS = (("fault", "faults"), ("strategy", "strategies"), (None, "items"))
_DEEPEST = 4

_VERDICT_FORM = '{"applicable": true or false, "reason": "one sentence", "verdict": "pass", "fail" or null}'
_ITEM_FORM = '{"tag": "a capability", "text": "...", "signals": ["..."], "related": ["a rubric\'s id"]}'


def reply_form(ids: Sequence[str], *, diagnose: bool) -> str:
    parts = [f'"verdicts": {{ID: {_VERDICT_FORM}, ...}}'] * bool(ids)
    parts += ['"diagnosis": {"faults": [ITEM, ...], "strategies": [ITEM, ...]}'] * diagnose
    lines = ["Reply with one JSON object and nothing else:", "{" + ", ".join(parts) + "}"]
    lines += [f"Give one entry for each ID of these: {to_json(list(ids))}."] * bool(ids)
    return "\n".join(lines + [f"An ITEM is {_ITEM_FORM}. Either list may be empty."] * diagnose)


def reply_schema(ids: Sequence[str], pool: Sequence[str], *, diagnose: bool) -> dict[str, Any]:
    """Keyed by id, so that a server which enforces it cannot let a rubric be skipped or answered twice."""

    def entry(applicable: bool, verdict: dict[str, Any]) -> dict[str, Any]:
        flag = {"type": "boolean", "enum": [applicable]}
        return record_schema(applicable=flag, reason=text_schema(300), verdict=verdict)

    either = {"anyOf": [entry(True, choice_schema(["pass", "fail"])), entry(False, {"type": "null"})]}
    item = record_schema(
        tag=choice_schema(CAPABILITIES),
        text=text_schema(400),
        signals=list_schema(text_schema(100), 3),
        related=ids_schema(pool, 3),
    )
    findings = list_schema(item, MAX_FINDINGS)
    parts = {"verdicts": record_schema(**dict.fromkeys(ids, either))}
    diagnosis = {"diagnosis": record_schema(faults=findings, strategies=findings)}
    return record_schema(**(parts if ids else {}), **(diagnosis if diagnose else {}))


def _outcome(value: Any) -> Outcome | None:
    word = str(value).strip(" .*").casefold().replace("_", " ").replace("-", " ")
    return _OUTCOMES.get(word) if isinstance(value, str | int | float) else None


def _judgement(entry: Any) -> Judgement | None:
    """None for whatever is not plainly one verdict. Applicability comes first."""
    record = lowered(entry) if isinstance(entry, Mapping) else {"verdict": entry}
    reason = text_of(first_of(record, "reason", "reasoning", "explanation", "rationale")) or None
    applies = _outcome(first_of(record, "applicable", "applies", "is_applicable"))
    if applies in ("fail", "not_applicable"):
        return Judgement("not_applicable", reason)
    outcome = _outcome(first_of(record, *_OUTCOME_KEYS))
    return None if outcome is None or (applies and outcome == "not_applicable") else Judgement(outcome, reason)


def _entries(value: Any, ids: Mapping[str, str], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Entries that name a rubric, as a key or in a field. Their place in a list says nothing."""

    def known(name: Any) -> str | None:
        return ids.get(str(name)) or ids.get(str(name).strip().casefold())

    record = lowered(value)
    if depth > _DEEPEST:
        return
    if isinstance(value, list):
        yield from (found for item in value for found in _entries(item, ids, depth + 1))
    elif isinstance(name := first_of(record, *_ID_KEYS), str | int) and known(name):
        yield known(name) or "", value
    elif record:
        for name, item in value.items():
            if name in _WRAPPERS or (isinstance(item, list) and name not in _DIAGNOSIS_KEYS and not known(name)):
                yield from _entries(item, ids, depth + 1)
            if (id_ := known(name)) and (depth or "verdicts" not in record):
                yield id_, item


def read_verdicts(reply: str, ids: Sequence[str]) -> dict[str, Judgement]:
    """A rubric that the reply both passes and fails has no verdict."""
    spellings = {id_.casefold(): id_ for id_ in ids} | {id_: id_ for id_ in ids}
    found: dict[str, dict[Outcome, Judgement]] = defaultdict(dict)
    for id_, entry in (entry for value in json_values(reply) for entry in _entries(value, spellings)):
        if judgement := _judgement(entry):
            found[id_][judgement.outcome] = judgement
    return {id_: next(iter(answers.values())) for id_, answers in found.items() if len(answers) == 1}


def _finding(item: Any, kind: str | None, pool: Sequence[str]) -> Finding | None:
    record = lowered(item) or {"text": item}
    text, kind = (
        text_of(first_of(record, "text", "description", "issue")),
        kind or text_of(record.get("kind")).casefold(),
    )
    if not text or kind not in ("fault", "strategy"):
        return None
    tag = capability_of(first_of(record, "tag", "capability", "issue_tag")) or GENERAL
    related = [id_ for id_ in texts_of(first_of(record, "related", "related_rubric_ids")) if id_ in pool]
    return Finding(kind, tag, text, None, tuple(texts_of(record.get("signals"))), tuple(related))


def read_diagnosis(reply: str, pool: Sequence[str]) -> list[Finding] | None:
    """None if the reply has no diagnosis that can be read, which differs from one that found nothing."""
    if (record := last_with(reply, *_DIAGNOSIS_KEYS)) is None:
        return None
    diagnosis = record.get("diagnosis", record)
    lists = [(None, diagnosis), *((kind, lowered(diagnosis).get(key)) for kind, key in _KINDS)]
    items = [(kind, item) for kind, listed in lists if isinstance(listed, list) for item in listed]
    findings = list(dict.fromkeys(finding for kind, item in items if (finding := _finding(item, kind, pool))))
    found_nothing = not items and (not diagnosis or any(listed is not None for _, listed in lists[1:]))
    return findings if findings or found_nothing else None
