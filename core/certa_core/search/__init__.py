"""Answers a request from one snapshot: picks the kernels, then adds what a results page needs."""

import importlib

from certa_core.native.compiler import load_kernels
from certa_core.search.batch import search
from certa_core.search.listing import count, scan
from certa_core.search.rows import fetch_rows

__all__ = ["count", "fetch_rows", "scan", "search", "warm_up"]


def warm_up() -> None:
    """Load the kernels, and the SQL parser, that the first requests would otherwise wait for."""
    importlib.import_module("certa_core.filter.syntax")
    load_kernels()
