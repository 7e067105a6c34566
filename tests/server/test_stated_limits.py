"""docs/limits.md states every limit, with its present value."""

from collections import Counter

from certa_model import limits
from certa_server import intake, worker
from tests.server.harness import ROOT

# These two share a row with another limit of the same value.
SHARED_ROWS = {"MAX_FACET_SIZE": "MAX_K", "MAX_SLOP": "MAX_EXPANSIONS"}


def written(name, value):
    if name.endswith("_BYTES"):
        return f" {value >> 20} MiB"
    if name == "CURSOR_SECONDS":
        return f" {value} seconds "
    return f"| {value:,} |" if isinstance(value, int) else f"| {value:.0e} |".replace("e+0", "e")


def test_every_limit_is_stated():
    named = {name: value for name, value in vars(limits).items() if name.isupper()}
    for module in (worker, intake):
        named |= {name: value for name, value in vars(module).items() if name.startswith("MAX_")}
    for name, other in SHARED_ROWS.items():
        assert named.pop(name) == named[other]
    page = " ".join((ROOT / "docs" / "limits.md").read_text().split())
    needed = Counter(written(name, value) for name, value in named.items())
    assert not [text for text, times in needed.items() if page.count(text) < times]
