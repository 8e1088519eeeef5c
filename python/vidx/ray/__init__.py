"""Builds and searches an index on a Ray cluster whose machines share its storage."""

from .builder import Builder
from .searcher import Searcher, pairs

__all__ = ["Builder", "Searcher", "pairs"]
