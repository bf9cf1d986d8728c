"""The shape of a judge's reply: what is asked for, and what is understood."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ...schemas.calls import MAX_FINDINGS, Finding, Judgement
from ...schemas.citations import citing
from ...schemas.values import GENERAL, Outcome, to_json
from .prompting import CAPABILITIES, choice_schema, ids_schema, json_reply, list_schema, record_schema, text_schema
from .replies import capability_of, every_value, first_of, last_with, lowered, text_of, texts_of, unambiguous_values

_YES_OR_NO = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0"), False)
_MET = {"met": True, "unmet": False, "not met": False}
_OUTCOMES: dict[str, Outcome] = {"pass": "pass", "passed": "pass", "fail": "fail", "failed": "fail"}
_OUTCOMES |= dict.fromkeys(("not applicable", "n/a", "na", "inapplicable"), "not_applicable")
_ID_KEYS = ("id", "rubric_id", "rubric")
_APPLICABLE_KEYS = ("applicable", "applies")
_PASS_KEYS = ("pass", "passed", "passes", "pass_fail")
_FAIL_KEYS = ("fail", "failed", "fails", "violated")
_MET_KEYS = ("met", "criteria_met", "criterion_met", "satisfied")
_UNMET_KEYS = ("unmet", "not_met")
_OUTCOME_KEYS = ("verdict", "outcome", "result", *_PASS_KEYS, *_MET_KEYS, "status", "score", *_FAIL_KEYS, *_UNMET_KEYS)
_DIAGNOSIS_KEYS = ("diagnosis", "faults", "strategies")
_WRAPPERS = ("verdicts", "Verdicts", "results", "rubrics", "judgements", "judgments", "evaluations")
_KINDS = (("fault", "faults"), ("strategy", "strategies"), (None, "items"))
_DEEPEST = 4
_MOST_CITED = 5

_VERDICT_FORM = '{"applicable": true or false, "reason": "one sentence", "verdict": "pass", "fail" or null}'
_CITING_FORM = _VERDICT_FORM.removesuffix("}") + ', "cites": [the `n` of each message that this rests on]}'
_ITEM_FORM = '{"tag": "a capability", "text": "...", "signals": ["..."], "related": ["a rubric\'s id"]}'


def reply_form(ids: Sequence[str], *, diagnose: bool, cite: bool) -> str:
    """The end of the prompt, which says what shape the reply should have."""
    parts = []
    notes = []
    if ids:
        parts.append(f'"verdicts": {{ID: {_CITING_FORM if cite else _VERDICT_FORM}, ...}}')
        notes.append(f"Give one entry for each ID of these: {to_json(list(ids))}.")
    if diagnose:
        parts.append('"diagnosis": {"faults": [ITEM, ...], "strategies": [ITEM, ...]}')
        notes.append(f"An ITEM is {_ITEM_FORM}. Either list may be empty.")
    return "\n".join([json_reply("{" + ", ".join(parts) + "}"), *notes])


def reply_schema(ids: Sequence[str], pool: Sequence[str], *, diagnose: bool, cite: bool) -> dict[str, Any]:
    """The reply's JSON schema. It is keyed by id, so that a rubric cannot be skipped or answered twice."""

    def entry(applicable: bool, verdict: dict[str, Any]) -> dict[str, Any]:
        flag = {"type": "boolean", "enum": [applicable]}
        cites = {"cites": list_schema({"type": "integer"}, _MOST_CITED)} if cite else {}
        return record_schema(applicable=flag, reason=text_schema(300), verdict=verdict, **cites)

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


def _outcome(key: str, value: Any, *, is_fault: bool) -> Outcome | None:
    """What one field says. A fault that is met is a fail, and a bare yes to a fault could mean either."""
    if not isinstance(value, str | int | float):
        return None
    word = str(value).strip(" .*").casefold().replace("_", " ").replace("-", " ")
    if word in _YES_OR_NO and key in _FAIL_KEYS:
        return "fail" if _YES_OR_NO[word] else "pass"
    if word in _YES_OR_NO and key in _UNMET_KEYS:
        word = "unmet" if _YES_OR_NO[word] else "met"
    if word in _MET or (word in _YES_OR_NO and key in _MET_KEYS):
        is_met = (_MET | _YES_OR_NO)[word]
        return "fail" if is_met == is_fault else "pass"
    if word in _YES_OR_NO and (key in _PASS_KEYS or not is_fault):
        return "pass" if _YES_OR_NO[word] else "fail"
    return _OUTCOMES.get(word)


def _said(record: Mapping[str, Any], keys: Sequence[str], *, is_fault: bool = False) -> list[Outcome | None]:
    fields = [(key, record[name]) for key in keys for name in (key, f"is_{key}", f"is{key}") if name in record]
    return [_outcome(key, value, is_fault=is_fault) for key, given in fields for value in every_value(given)]


def _judgements(entry: Any, *, is_fault: bool) -> list[Judgement]:
    """Every verdict that an entry gives, which is several if it contradicts itself. Applicability comes first."""
    record = lowered(entry) if isinstance(entry, Mapping) else {"verdict": entry}
    reason = text_of(first_of(record, "reason", "reasoning", "explanation", "rationale"))
    cited = re.findall(r"\d{1,9}", to_json(first_of(record, "cites", "citations")))
    reason = citing(reason, map(int, cited))
    applicability = set(_said(record, _APPLICABLE_KEYS))
    applies = "pass" in applicability
    said = _said(record, _OUTCOME_KEYS, is_fault=is_fault)
    outcomes: set[Outcome] = {outcome for outcome in said if outcome}
    if applicability & {"fail", "not_applicable"}:
        outcomes = {"not_applicable", "pass", "fail"} if applies else {"not_applicable"}
    elif len(outcomes) == 1 and (said[0] is None or (applies and "not_applicable" in outcomes)):
        return []  # A lesser field does not make up for a verdict that is unclear.
    return [Judgement(outcome, reason) for outcome in outcomes]


def _entries(value: Any, ids: Mapping[str, str], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Entries that name a rubric, as a key or in a field. Their place in a list says nothing."""

    def known(name: Any) -> str | None:
        return ids.get(str(name)) or ids.get(str(name).strip().casefold())

    record = lowered(value)
    if depth > _DEEPEST:
        return
    name = first_of(record, *_ID_KEYS)
    if isinstance(value, list):
        yield from (found for item in value for found in _entries(item, ids, depth + 1))
    elif isinstance(name, str | int) and known(name):
        yield known(name) or "", value
    elif record:
        for name, item in ((name, item) for name, given in value.items() for item in every_value(given)):
            if name in _WRAPPERS or (isinstance(item, list) and name not in _DIAGNOSIS_KEYS and not known(name)):
                yield from _entries(item, ids, depth + 1)
            id_ = known(name)
            if id_ and (depth or "verdicts" not in record):
                yield id_, item


def read_verdicts(reply: str, ids: Sequence[str], faults: Collection[str] = ()) -> dict[str, Judgement]:
    """The verdicts by id. A rubric that the reply both passes and fails has none. `faults` describe a mistake."""
    spellings = {id_.casefold(): id_ for id_ in ids} | {id_: id_ for id_ in ids}
    found: dict[str, dict[Outcome, Judgement]] = defaultdict(dict)
    for id_, entry in (entry for value in unambiguous_values(reply) for entry in _entries(value, spellings)):
        for judgement in _judgements(entry, is_fault=id_ in faults):
            found[id_][judgement.outcome] = judgement
    return {id_: next(iter(answers.values())) for id_, answers in found.items() if len(answers) == 1}


def _finding(item: Any, kind: str | None, pool: Sequence[str]) -> Finding | None:
    record = lowered(item) or {"text": item}
    text = text_of(first_of(record, "text", "description", "issue"))
    kind = kind or text_of(record.get("kind")).casefold()
    if not text or kind not in ("fault", "strategy"):
        return None
    tag = capability_of(first_of(record, "tag", "capability", "issue_tag")) or GENERAL
    related = [id_ for id_ in texts_of(first_of(record, "related", "related_rubric_ids")) if id_ in pool]
    return Finding(kind, tag, text, None, tuple(texts_of(record.get("signals"))), tuple(related))


def read_diagnosis(reply: str, pool: Sequence[str]) -> list[Finding] | None:
    """The reply's findings. None if it has no diagnosis that can be read, which differs from finding nothing."""
    record = last_with(reply, *_DIAGNOSIS_KEYS)
    if record is None:
        return None
    diagnosis = record.get("diagnosis", record)
    lists = [(None, diagnosis), *((kind, lowered(diagnosis).get(key)) for kind, key in _KINDS)]
    items = [(kind, item) for kind, listed in lists if isinstance(listed, list) for item in listed]
    parsed = (_finding(item, kind, pool) for kind, item in items)
    findings = list(dict.fromkeys(filter(None, parsed)))
    found_nothing = not items and (not diagnosis or any(listed is not None for _, listed in lists[1:]))
    return findings if findings or found_nothing else None
