"""Reads users' files: tables of verdicts, tasks and rubrics."""

from .importing import import_files
from .rubric_file import read_rubrics
from .skill_file import read_skills
from .task_file import read_tasks

__all__ = ["import_files", "read_rubrics", "read_skills", "read_tasks"]
