"""Tells the user when a dataset's rows have rubrics of their own that nothing will judge."""

import logging
from collections.abc import Sized
from typing import Any, cast

from ...schemas.storable import storable
from ...schemas.task_fields import suspects_in, unread_fields
from ...schemas.task_rubrics import find_rubrics
from .supported import splits_of

logger = logging.getLogger("rubricdb")

_ROWS_TO_LOOK_AT = 20


def _column_of_split(split: Any) -> str | None:
    if not isinstance(split, Sized):  # Rows that are taken from a stream may not come again.
        return next((name for name in getattr(split, "column_names", None) or () if "rubric" in name), None)
    for index in range(min(len(split), _ROWS_TO_LOOK_AT)):
        paths = find_rubrics(storable(cast(Any, split)[index]), {}).paths
        if paths:
            return paths[0]
    return None


def _unreadable_column(dataset: Any) -> str | None:
    """A column that looks like criteria, and is not in a shape that rubrics are read from."""
    if not isinstance(dataset, Sized) or not len(dataset) or _column_of_split(dataset):
        return None
    suspects = dict(
        one for found in unread_fields(storable(cast(Any, dataset)[0]), ()) for one in suspects_in(found, ())
    )
    return next((path for path, kind in suspects.items() if kind == "rubrics"), None)


def _rubrics_column(dataset: Any) -> str | None:
    return next(filter(None, map(_column_of_split, splits_of(dataset))), None)


def warn_of_unjudged_rubrics(trainer: Any, *, has_judge: bool) -> None:
    in_training = None if has_judge else _rubrics_column(trainer.train_dataset)
    if in_training:
        logger.warning("attach() leaves out the rubrics in %r. To judge them, pass recipe= and judge=.", in_training)
    unreadable = _unreadable_column(trainer.train_dataset) if has_judge else None
    if unreadable:
        advice = "Give each row 'rubrics': a list of texts, or of objects with a 'criterion'."
        logger.warning("%r looks like criteria, and the judge is not asked about it. %s", unreadable, advice)
    held_out = _rubrics_column(trainer.eval_dataset)
    if held_out:
        logger.warning("attach() leaves out the rubrics in eval_dataset's %r. They are not judged.", held_out)
