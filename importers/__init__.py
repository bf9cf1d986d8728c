"""Reads users' files: tables of verdicts, tasks, rubrics and skills."""

from .importing import import_files
from .pool_file import read_pool, read_rubrics, read_skills
from .task_file import read_tasks

__all__ = ["import_files", "read_pool", "read_rubrics", "read_skills", "read_tasks"]
