"""Gives verdicts their rollouts' places and their rubrics' versions, and leaves out those that were sent before."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.values import is_person
from ...log.blocks import table_rows, with_columns
from ...projections.stream import Whereabouts

_SUBJECT = ("rollout", "rubric", "version", "judge")
_OPINION = ("outcome", "score", "reason", "cause", "fingerprint", "second_opinion")
Opinion = tuple[Any, ...]


class Place(NamedTuple):
    """A rollout's."""

    in_log: Whereabouts
    branch: int
    step: int
    split: str


def _coded(verdicts: pa.Table, name: str) -> pa.DictionaryArray:
    return verdicts[name].combine_chunks().dictionary_encode()


def placed(verdicts: pa.Table, places: Mapping[str, Place]) -> pa.Table:
    rollouts = _coded(verdicts, "rollout")
    _, *values = zip(*map(places.__getitem__, rollouts.dictionary.to_pylist()), strict=True)
    columns = zip(("branch", "step", "split"), values, strict=True)
    return with_columns(verdicts, {n: pa.array(own, verdicts[n].type).take(rollouts.indices) for n, own in columns})


def versioned(verdicts: pa.Table, earlier: pa.Table | None, newest: Mapping[str, int]) -> pa.Table:
    """One that names no version is on that which its rollout was judged on, else on the newest."""
    if not verdicts["version"].null_count:
        return verdicts
    if earlier is None:
        rubrics = _coded(verdicts, "rubric")
        implied = pa.array([newest.get(id_, 1) for id_ in rubrics.dictionary.to_pylist()]).take(rubrics.indices)
    else:
        judged_on = {(rollout, rubric): n for rollout, rubric, n in sorted(table_rows(earlier, *_SUBJECT[:3]))}
        pairs = table_rows(verdicts, "rollout", "rubric")
        implied = pa.array([judged_on.get(pair) or newest.get(pair[1], 1) for pair in pairs])
    return with_columns(verdicts, {"version": verdicts["version"].fill_null(implied)})


def without_repeats(verdicts: pa.Table, earlier: pa.Table | None) -> pa.Table:
    """`earlier` are the recorded verdicts on these rollouts, oldest first."""
    if earlier is None and not _may_share_a_subject(verdicts):
        return verdicts
    recorded, sent = _by_subject(earlier) if earlier else {}, _by_subject(verdicts)
    is_new = np.ones(verdicts.num_rows, bool)
    for subject, opinions in sent.items():
        if subject in recorded or len(opinions) > 1:
            repeats = _repeats(list(recorded.get(subject, {}).values()), list(opinions.values()), judge=subject[-1])
            is_new[list(opinions)] = np.logical_not(repeats)
    return verdicts.filter(is_new)


def _may_share_a_subject(verdicts: pa.Table) -> bool:
    """Sums that wrap around can only make two subjects look alike, never one look like two."""
    codes = np.zeros(verdicts.num_rows, np.int64)
    for coded in (_coded(verdicts, name) for name in _SUBJECT):
        codes = codes * len(coded.dictionary) + coded.indices.to_numpy()
    codes.sort()
    return bool((codes[1:] == codes[:-1]).any())


def _by_subject(verdicts: pa.Table) -> dict[tuple[Any, ...], dict[int, Opinion]]:
    """Each opinion under its row's number."""
    found: dict[tuple[Any, ...], dict[int, Opinion]] = defaultdict(dict)
    for number, row in enumerate(table_rows(verdicts, *_SUBJECT, *_OPINION)):
        found[row[: len(_SUBJECT)]][number] = row[len(_SUBJECT) :]
    return found


def _overlap(old: Sequence[Opinion], new: Sequence[Opinion]) -> int:
    """How many of the new ones repeat the end of the old: those are a retry, the rest a change of mind."""
    return next(size for size in range(min(len(old), len(new)), -1, -1) if old[len(old) - size :] == new[:size])


def _repeats(earlier: Sequence[Opinion], sent: Sequence[Opinion], judge: str) -> list[bool]:
    if not is_person(judge):
        return [opinion in (*earlier, *sent[:n]) for n, opinion in enumerate(sent)]
    retried = _overlap(earlier, sent)  # A person may go back to what they said before.
    return [n < retried or (n > 0 and opinion == sent[n - 1]) for n, opinion in enumerate(sent)]
