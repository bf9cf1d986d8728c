"""Sorts recorded facts into those that are new, those that were sent before, and those that the run refuses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ....schemas.errors import BadInput
from ....schemas.event import Event
from ....schemas.facts import Rubric, Task
from ....schemas.values import is_person
from ...log.blocks import table_rows, with_columns
from ...projections.index import Place
from ...writer import Identity, RunWriter, differing_field, identity, reworded_version

Opinion = tuple[Any, ...]

_SUBJECT = ("branch", "rollout", "rubric", "version", "judge")
_OPINION = ("outcome", "score", "reason", "cause", "fingerprint", "second_opinion")


def new_facts(
    writer: RunWriter, facts: Sequence[Event], buffered: Mapping[Identity, Event]
) -> tuple[list[Event], list[BadInput]]:
    """The facts that neither the run nor the buffer holds, and the refusals of others. A task may gain fields."""
    known = writer.recorded(facts)
    new: list[Event] = []
    refusals: list[BadInput] = []
    for fact in facts:
        key = identity(fact)
        earlier = known.get(key) or buffered.get(key)
        refusal = writer.refusal(fact, earlier)
        if refusal is not None:
            refusals.append(refusal)
        elif earlier is None:
            known[key] = fact
            new.append(fact)
        elif isinstance(fact, Rubric):
            # The writer has compared the wording. Its tags, say, only a config or a person changes.
            name = differing_field(earlier, fact, sorted(fact.model_fields_set - {"step", "actor"}))
            if name:
                refusals.append(reworded_version(writer.run, fact, name))
        elif isinstance(fact, Task) and differing_field(earlier, fact, fact.model_fields_set - {"step"}):
            given = {field: getattr(fact, field) for field in fact.model_fields_set}
            known[key] = earlier.model_copy(update=given)
            new.append(known[key])
    return new, refusals


def _coded(verdicts: pa.Table, name: str) -> pa.DictionaryArray:
    return verdicts[name].combine_chunks().dictionary_encode()


def placed(verdicts: pa.Table, places: Mapping[str, Place]) -> pa.Table:
    """The verdicts, each with its rollout's branch, step and split."""
    rollouts = _coded(verdicts, "rollout")
    of_rollouts = [places[id_] for id_ in rollouts.dictionary.to_pylist()]
    columns = {}
    for name in ("branch", "step", "split"):
        values = pa.array([getattr(place, name) for place in of_rollouts], verdicts[name].type)
        columns[name] = values.take(rollouts.indices)
    return with_columns(verdicts, columns)


def versioned(verdicts: pa.Table, earlier: pa.Table | None, newest: Mapping[str, int]) -> pa.Table:
    """The verdicts, each with a version: its own, else that which its rollout was judged on, else the newest."""
    if not verdicts["version"].null_count:
        return verdicts
    if earlier is None:
        rubrics = _coded(verdicts, "rubric")
        implied = pa.array([newest.get(id_, 1) for id_ in rubrics.dictionary.to_pylist()]).take(rubrics.indices)
    else:
        judged_on = {row[:3]: row[3] for row in sorted(table_rows(earlier, *_SUBJECT[:4]))}
        subjects = table_rows(verdicts, *_SUBJECT[:3])
        implied = pa.array([judged_on.get(subject) or newest.get(subject[2], 1) for subject in subjects])
    return with_columns(verdicts, {"version": verdicts["version"].fill_null(implied)})


def without_repeats(verdicts: pa.Table, earlier: pa.Table | None) -> pa.Table:
    """The verdicts that were not sent before. `earlier` are the recorded ones on these rollouts, oldest first."""
    if earlier is None and not _may_share_a_subject(verdicts):
        return verdicts
    recorded = _by_subject(earlier) if earlier else {}
    is_new = np.ones(verdicts.num_rows, bool)
    for subject, sent in _by_subject(verdicts).items():
        if subject in recorded or len(sent) > 1:
            repeats = _repeats(list(recorded.get(subject, {}).values()), list(sent.values()), judge=subject[-1])
            is_new[list(sent)] = np.logical_not(repeats)
    return verdicts.filter(is_new)


def _may_share_a_subject(verdicts: pa.Table) -> bool:
    """A quick test. Codes that overflow can make two subjects look alike, but never one look like two."""
    codes = np.zeros(verdicts.num_rows, np.int64)
    for name in _SUBJECT[1:]:
        coded = _coded(verdicts, name)
        codes = codes * len(coded.dictionary) + coded.indices.to_numpy()
    codes.sort()
    return bool((codes[1:] == codes[:-1]).any())


def _by_subject(verdicts: pa.Table) -> dict[tuple[Any, ...], dict[int, Opinion]]:
    """For each subject, its opinions under their rows' numbers."""
    found: dict[tuple[Any, ...], dict[int, Opinion]] = defaultdict(dict)
    for number, row in enumerate(table_rows(verdicts, *_SUBJECT, *_OPINION)):
        found[row[: len(_SUBJECT)]][number] = row[len(_SUBJECT) :]
    return found


def _repeats(earlier: Sequence[Opinion], sent: Sequence[Opinion], judge: str) -> list[bool]:
    """For each opinion that was sent on one subject, whether it is a retry and not a change of mind."""
    if not is_person(judge):
        return [opinion in (*earlier, *sent[:n]) for n, opinion in enumerate(sent)]
    # A person may go back to what they said before, so only those that repeat the end of the record are a retry.
    sizes = range(min(len(earlier), len(sent)), -1, -1)
    retried = next(size for size in sizes if earlier[len(earlier) - size :] == sent[:size])
    return [n < retried or (n > 0 and opinion == sent[n - 1]) for n, opinion in enumerate(sent)]
