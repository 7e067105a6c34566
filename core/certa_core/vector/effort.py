"""How hard a search tries, and the table from which a recall is turned into that.

The effort that a recall takes depends on the depth: the rank, among all rows, at which the k-th hit
is expected. A filter that allows one row in a hundred makes a search for 10 as deep as one for
1,000. The table has a line for each of DEPTHS and each recall `1 - 2 ** (-i / STEPS_PER_HALVING)`.
Between lines, efforts are interpolated.
"""

import math

from certa_core.native.compiler import step
from certa_core.native.lanes import load, store
from certa_core.native.layout import Span, Struct, f32
from certa_core.native.memory import stack

DEPTHS = (10, 100, 1000)
STEPS_PER_HALVING = 4
RECALL_STEPS = 41
# A line holds `caution`, then logarithms: of the rest of an Effort, and of the bytes it reads.
CAUTION, PATIENCE, WORK, STRAY_PATIENCE, STRAY_DISTANCE = range(5)
LINE = 5
_CAUTION_PER_DECADE = 0.3


class Effort(Struct):
    # Rows are measured unless their estimate is this many standard errors beyond the k-th distance.
    caution: float
    # A search stops when the pressure to stop (see `probing`) exceeds this.
    patience: float
    # The same for a stray: a query whose k-th hit is as far off as that of a random direction.
    stray_patience: float
    stray_distance: float


@step
def choose_effort(table: Span[f32], recall: float, depth: float, effort: Effort) -> float:
    """Set the effort, and return what a search with it is expected to cost."""
    decades = math.log10(max(depth / DEPTHS[0], 1.0))
    decades, beyond = min(decades, len(DEPTHS) - 1.0), max(0.0, decades - (len(DEPTHS) - 1))
    wanted = -STEPS_PER_HALVING * math.log2(max(1 - recall, 1e-9))
    steps = min(wanted, RECALL_STEPS - 1.001)
    lower, share = min(int(decades), len(DEPTHS) - 2), f32(steps - int(steps))
    near = table[(lower * RECALL_STEPS + int(steps)) * LINE :]
    far, line = near[RECALL_STEPS * LINE :], stack(f32, LINE)
    shallow = load(near, 0, LINE) * (1 - share) + load(near, LINE, LINE) * share
    deep = load(far, 0, LINE) * (1 - share) + load(far, LINE, LINE) * share
    store(line, 0, shallow + (deep - shallow) * (decades - lower))
    # Beyond the deepest line, effort grows as the depth does, which errs on the safe side.
    growth = beyond * math.log(10)
    effort.caution = line[CAUTION] + beyond * _CAUTION_PER_DECADE
    effort.patience = math.exp(line[PATIENCE] + growth)
    effort.stray_patience = math.exp(line[STRAY_PATIENCE] + growth)
    effort.stray_distance = math.exp(line[STRAY_DISTANCE])
    # Calibration cannot vouch for a recall beyond the table.
    return math.inf if wanted > steps else math.exp(line[WORK] + growth)
