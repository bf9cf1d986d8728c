"""VitaBench's results, which are tau2-bench's with other tasks and with verdicts under `nl_rubrics`."""

from collections.abc import Iterator

from ..files.source import Source
from .protocol import Entry
from .tau2_bench import has_results, is_vitabench, read_results

NAME: str = "vitabench"
LACKS: str = "steps or system prompts"


def recognises(source: Source) -> bool:
    return has_results(source.first) and is_vitabench(source.first)


def read(source: Source) -> Iterator[Entry]:
    return read_results(source, judge=NAME)
