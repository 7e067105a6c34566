"""How hard a search tries, and the table from which a recall is turned into that."""

import math

from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, Struct, f32

# The table has a line for each of these depths and each recall `1 - 2 ** (-i / STEPS_PER_HALVING)`.
# A search's depth is the rank, among all rows, at which its k-th hit is expected: a filter that
# allows one row in a hundred makes a search for 10 as deep as one for 1,000.
DEPTHS = (10, 100, 1000)
STEPS_PER_HALVING = 4
RECALL_STEPS = 41
# A line holds `caution`, and the logarithms of the rest of an Effort.
CAUTION, PATIENCE, BEAM, WORK = range(4)
LINE = 4
# The logarithm of the work for a recall that calibration did not reach.
UNREACHED = 1e4


class Effort(Struct):
    # Rows are measured unless their estimate is this many standard errors beyond the k-th distance.
    caution: float
    # Probing stops when the pressure to stop (see `probing`) exceeds this.
    patience: float
    # The nodes that a walk through a graph keeps.
    beam: float
    # What such a search is expected to cost, in bytes read.
    work: float


@inline
def _between(table: Span[f32], at: int, share: float) -> float:
    return table[at] + share * (table[at + LINE] - table[at])


@step
def _look_up(table: Span[f32], part: int, recall: float, depth: float) -> float:
    steps = -STEPS_PER_HALVING * math.log2(max(1 - recall, 1e-9))
    if steps >= RECALL_STEPS - 1:
        return UNREACHED
    decades = math.log10(max(depth / DEPTHS[0], 1.0))
    lower = min(int(decades), len(DEPTHS) - 2)
    at = (lower * RECALL_STEPS + int(steps)) * LINE + part
    shallow = _between(table, at, steps - int(steps))
    deep = _between(table, at + RECALL_STEPS * LINE, steps - int(steps))
    value = shallow + (decades - lower) * (deep - shallow)
    return max(value, deep) if decades > len(DEPTHS) - 1 else value


@step
def choose_effort(table: Span[f32], recall: float, depth: float, effort: Effort) -> None:
    effort.caution = _look_up(table, CAUTION, recall, depth)
    effort.patience = math.exp(_look_up(table, PATIENCE, recall, depth))
    effort.beam = math.exp(_look_up(table, BEAM, recall, depth))
    effort.work = math.exp(_look_up(table, WORK, recall, depth))
