"""Answers a request from one snapshot: picks the kernels, then adds what a results page needs."""

from certa_core.search.batch import search
from certa_core.search.matches import count, scan
from certa_core.search.rows import fetch_rows

__all__ = ["count", "fetch_rows", "scan", "search"]
