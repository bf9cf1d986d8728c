"""Reads users' files: tables of verdicts, tasks and rubrics."""

from .importing import import_files
from .rubric_file import read_rubrics
from .task_file import read_tasks

__all__ = ["import_files", "read_rubrics", "read_tasks"]
