"""Trains descriptors for `hn-exact/1`. Requires the extra `vidx[train]`."""

from .layer import HierarchicalNorm
from .network import load

__all__ = ["HierarchicalNorm", "load"]
