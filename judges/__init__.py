"""Judges and reflectors that are code."""

from .catalogue import CatalogueReflector
from .function import FunctionJudge

__all__ = ["CatalogueReflector", "FunctionJudge"]
