"""`rubricdb train`, with a call after each step."""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from rubricdb.ledger import Ledger
from rubricdb.trainers.config import read_config
from rubricdb.trainers.distributed.trainer import DistributedTrainer
from rubricdb.trainers.training import Training


class _Observer:
    def __init__(self, after_step: Callable[[], None]) -> None:
        self.stepped = lambda report, loss: after_step()

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments: None


def train(ledger: Ledger, config: Path, settings: Mapping[str, Any], after_step: Callable[[], None]) -> None:
    read = read_config(config, [settings])
    with closing(DistributedTrainer(read, ledger, lambda text: None)) as trainer:
        Training(ledger, read, trainer, _Observer(after_step)).run()
