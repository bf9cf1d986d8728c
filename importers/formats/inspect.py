"""Inspect's evaluation logs: a sample's epoch is a rollout, and a scorer is a rubric."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from ...schemas.validation import validated
from ...schemas.values import Message
from ..files.packed import zip_archive
from ..files.source import Source
from .entries import entry, from_score, hide_keys, warn_of_missing
from .fields import AnyText, Loose, NoneIsEmpty, Object, as_count, as_text, dig, finite, listed, numbers_in, scalars_in
from .ids import digest
from .inspect_files import HEADERS, opened_log
from .messages import Messages, Tools, prompt_length, question_of, text_from, text_of
from .protocol import Entry

_REFERENCES = ("attachment://", "tc://")  # The second is from the earliest logs.
_KEPT = ("role", "content", "tool_calls", "tool_call_id")
NAME: str = "inspect"
LACKS: str = "steps or rubric wording"

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_CUT_SHORT = ("max_tokens", "model_length", "length")
_MAY_REFER = ("input", "messages", "tools")


def resolved(value: Any, attachments: Mapping[str, Any]) -> Any:
    """The value with its references replaced: Inspect stores images and long texts once, as attachments."""
    if isinstance(value, str):
        return attachments.get(value.partition("://")[2], value) if value.startswith(_REFERENCES) else value
    if isinstance(value, list):
        return [resolved(item, attachments) for item in value]
    return {name: resolved(item, attachments) for name, item in value.items()} if isinstance(value, dict) else value


def _part(part: Any) -> Any:
    if dig(part, "type") == "image":
        return {"type": "image_url", "image_url": {"url": part.get("image")}}
    return {"type": "text", "text": part.get("text")} if dig(part, "type") == "text" else part


def _message(given: Message) -> Message:
    """One of Inspect's chat messages, in the shape of OpenAI's."""
    message = {name: given[name] for name in _KEPT if name in given}
    thoughts = [given.get("reasoning_content")]
    content = given.get("content")
    if isinstance(content, list):
        reasoning = (part for part in content if dig(part, "type") == "reasoning")
        # Redacted reasoning is ciphertext.
        thoughts += [(not part.get("redacted") and part.get("reasoning")) or part.get("summary") for part in reasoning]
        parts = [_part(part) for part in content if dig(part, "type") != "reasoning"]
        message["content"] = text_of(parts) if all(dig(part, "type") == "text" for part in parts) else parts
    thought = text_of([one for one in thoughts if one])
    if thought:
        message["reasoning_content"] = thought
    if given["role"] == "tool":
        name = given.get("function")
        if name:
            message["name"] = name
        error = as_text(dig(given, "error", "message") or given.get("tool_error"))
        if error:
            message["content"] = f"{text_of(message.get('content'))}\nError: {error}".lstrip()
    return message


InspectMessages = Annotated[Messages, AfterValidator(lambda messages: [_message(one) for one in messages])]


class _Scorer(Loose):
    name: str
    score_name: str | None = None


class _Eval(Loose):
    task: str
    model: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    created: str | None = None
    dataset: Any = None
    config: Any = None
    scorers: Annotated[list[_Scorer], NoneIsEmpty] = Field(default_factory=list)


class _Header(Loose):
    eval: _Eval
    status: str = "started"
    results: Object = Field(default_factory=dict)


class _Score(Loose):
    value: Any
    answer: AnyText = None
    explanation: AnyText = None


class _Output(Loose):
    choices: Annotated[list[dict[str, Any]], NoneIsEmpty] = Field(default_factory=list)


class _Sample(Loose):
    id: str
    epoch: int = 1
    uuid: str | None = None
    input: Annotated[InspectMessages, text_from("user")]
    target: Any = None
    choices: list[str] | None = None
    messages: InspectMessages = Field(default_factory=list)
    tools: Tools = Field(default_factory=list)
    output: _Output | None = None
    scores: dict[str, _Score] | None = None
    score: _Score | None = None  # Of version 1, which had one scorer.
    metadata: Object = Field(default_factory=dict)
    model_usage: Object = Field(default_factory=dict)
    error: Any = None
    limit: Object = Field(default_factory=dict)


def recognises(source: Source) -> bool:
    if source.is_zip:
        with zip_archive(source) as archive:
            return not set(HEADERS).isdisjoint(archive.namelist())
    return dig(source.first, "eval", "task") is not None and bool(source.first.keys() & {"status", "plan", "samples"})


def _number(value: Any) -> Any:
    """A grade as Inspect's metrics count it. What they cannot read is left as it is."""
    if not isinstance(value, str):
        return value
    try:
        return _GRADES[value] if value in _GRADES else float(_WORDS.get(value.lower(), value))
    except ValueError:
        return value


def _parts(name: str, score: _Score) -> dict[str, Any]:
    """A scorer's values by name. It may give several, each of which is a rubric."""
    if not isinstance(score.value, dict | list):
        return {name: _number(score.value)}
    values = score.value.items() if isinstance(score.value, dict) else enumerate(score.value, 1)
    return {f"{name}/{key}": _number(value) for key, value in values}


class _Rewards:
    """Finds the one score that is the reward of a whole log, whatever the order of each sample's keys.

    It is the first that the header lists, or else the first that a sample gives.
    """

    def __init__(self, source: Source, header: _Header) -> None:
        self._source = source
        self._declared = [one.score_name or one.name.rpartition("/")[2] for one in header.eval.scorers]
        results = listed(header.results.get("scores"))
        self._listed = [str(dig(one, "scorer") or dig(one, "name")) for one in results]
        self._listed_parts = [f"{dig(one, 'scorer')}/{dig(one, 'name')}" for one in results]
        self._scorer: str | None = None
        self._key: str | None = None

    def of(self, place: str, scores: dict[str, _Score]) -> float | None:
        if not scores:
            return None
        if self._scorer is None:
            orders = (self._declared, self._listed, list(scores))
            self._scorer = next(order[0] for order in orders if not scores.keys().isdisjoint(order))
        parts = _parts(self._scorer, scores[self._scorer]) if self._scorer in scores else {}
        key = self._key or next((name for name in (*self._listed_parts, *parts) if name in parts), self._scorer)
        if key not in parts:
            self._source.warn("no reward", f"{place} lacks the score {key!r:.80}. Such samples have no reward.")
            return None
        if len(parts) > 1 or len(scores) > 1:
            message = f"{self._source.path} has several scores. The reward is the first, {key!r:.80}."
            self._source.warn(f"several scores {key}", message)
        reward = finite(parts[key])
        if reward is not None:
            self._key = key
        return reward


def _entry(source: Source, header: _Header, rewards: _Rewards, place: str, record: dict[str, Any]) -> Entry:
    attachments = record.get("attachments") or dig(record, "transcript", "content")
    if isinstance(attachments, dict):
        record = record | {name: resolved(record[name], attachments) for name in _MAY_REFER if name in record}
    sample = validated(_Sample, record, place)
    hide_keys(source, record)
    run = header.eval
    only_scorer = as_text(dig(header.results, "scorer", "name")) or "score"
    scores = sample.scores or ({only_scorer: sample.score} if sample.score else {})
    values = [(name, value, one) for scorer, one in scores.items() for name, value in _parts(scorer, one).items()]
    error = as_text(dig(sample.error, "message") or sample.error)
    if not scores and not error:
        source.warn("unscored", f"{place} was not scored. Such samples have no reward and no verdicts.")
    reward = rewards.of(place, scores)
    task = f"{run.task}-{sample.id}"
    stop_reason = sample.output.choices[0].get("stop_reason") if sample.output and sample.output.choices else None
    noted = {"epoch": sample.epoch, "limit": sample.limit.get("type"), "total_time": record.get("total_time")}
    noted |= {"invalidated": bool(record.get("invalidation")) or None, "error": None if reward is None else error}
    answers = scalars_in({name: score.answer for name, score in scores.items()})
    return entry(
        source,
        place,
        {
            "id": task,
            "prompt": question_of(sample.input),
            "answer": as_text(sample.target or None),
            "types": [run.task],
            "data": scalars_in(sample.metadata) | ({"choices": sample.choices} if sample.choices else {}),
        },
        [from_score(source, name, value, score.explanation) for name, value, score in values],
        judge=NAME,
        # A retry's log repeats the samples that had ended, under the same uuid.
        id=f"{task}-{sample.epoch}-{digest(sample.uuid or [run.run_id, run.task_id, run.created, run.model])}",
        policy=run.model,
        reward=reward,
        terms=numbers_in({name: value for name, value, _ in values}),
        error=error if reward is None else None,
        truncated=bool(sample.limit) or stop_reason in _CUT_SHORT,
        messages=sample.messages or sample.input,
        prompt_messages=prompt_length(
            sample.messages or sample.input, examples=sum(message["role"] == "assistant" for message in sample.input)
        ),
        tools=sample.tools,
        generated_tokens=as_count(dig(sample.model_usage, run.model or "", "output_tokens")),
        details=scalars_in(noted) | ({"answers": answers} if answers else {}),
    )


def _planned_samples(header: _Header) -> int:
    """How many samples the log should hold, with each epoch counted. One that has not ended has no results."""
    epochs = as_count(dig(header.eval.config, "epochs")) or 1
    chosen = listed(dig(header.eval.dataset, "sample_ids"))
    return as_count(header.results.get("total_samples")) or len(chosen) * epochs


def read(source: Source) -> Iterator[Entry]:
    with opened_log(source) as log:
        header = validated(_Header, log.header, str(source.path))
        source.hide_secrets_of(log.header)
        if header.status != "success":
            status = {"started": "has not ended", "cancelled": "was cancelled"}.get(header.status, "failed")
            source.warn("unfinished", f"{source.path}: this evaluation {status}. The samples that it logged are read.")
        rewards = _Rewards(source, header)
        found = set()
        for place, record in log.samples:
            yield _entry(source, header, rewards, place, record)
            found.add((str(record["id"]), str(record.get("epoch", 1))))
        warn_of_missing(source, len(found), _planned_samples(header), "samples")
