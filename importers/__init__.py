"""Reads users' files: tables of verdicts, other tools' logs, tasks, rubrics and skills."""

from .importing import import_files
from .tasks.pool_file import read_pool, read_rubrics, read_skills
from .tasks.task_file import read_tasks

__all__ = ["import_files", "read_pool", "read_rubrics", "read_skills", "read_tasks"]
