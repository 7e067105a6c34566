"""How hard a search tries, and the table from which a recall is turned into that.

The effort that a recall takes depends on two more things:

- Depth: the rank, among all rows, at which the k-th hit is expected. A filter that allows one row
  in a hundred makes a search for 10 as deep as one for 1,000.
- Remoteness: the logarithm of the query's distance from its nearest centroid. Real queries are
  harder than stored rows mostly because they are more remote.

The table has a line for each of DEPTHS, each recall `1 - 2 ** (-i / STEPS_PER_HALVING)` and each
of BANDS of remoteness. Between lines, efforts are interpolated.
"""

import math

from certa_core.native.compiler import step
from certa_core.native.lanes import load, store
from certa_core.native.layout import Span, Struct, f32

DEPTHS = (10, 100, 1000)
STEPS_PER_HALVING = 4
RECALL_STEPS = 41
BANDS = 4
# A line holds `caution`, and the logarithms of the rest of an Effort.
CAUTION, PATIENCE, BEAM, WORK = range(4)
LINE = 4
ALL_BANDS = BANDS * LINE
# Deeper lines rest on fewer trials, so each tenfold depth aims this many steps of recall higher.
_DEEP_MARGIN = 0.5
_CAUTION_PER_DECADE = 0.3


class Effort(Struct):
    # Rows are measured unless their estimate is this many standard errors beyond the k-th distance.
    caution: float
    # Probing stops when the pressure to stop (see `probing`) exceeds this.
    patience: float
    # The nodes that a walk through a graph keeps.
    beam: float
    # What such a search is expected to cost, in bytes read.
    work: float


@step
def choose_lines(table: Span[f32], recall: float, depth: float, lines: Span[f32]) -> float:
    """Write a line for each band, and return the least work among them."""
    decades = math.log10(max(depth / DEPTHS[0], 1.0))
    decades, beyond = min(decades, len(DEPTHS) - 1.0), max(0.0, decades - (len(DEPTHS) - 1))
    steps = -STEPS_PER_HALVING * math.log2(max(1 - recall, 1e-9))
    higher, steps = (
        steps >= RECALL_STEPS - 1,
        min(steps + decades * _DEEP_MARGIN, RECALL_STEPS - 1.001),
    )
    lower, share = min(int(decades), len(DEPTHS) - 2), f32(steps - int(steps))
    near = table[(lower * RECALL_STEPS + int(steps)) * ALL_BANDS :]
    far = near[RECALL_STEPS * ALL_BANDS :]
    shallow = load(near, 0, ALL_BANDS) * (1 - share) + load(near, ALL_BANDS, ALL_BANDS) * share
    deep = load(far, 0, ALL_BANDS) * (1 - share) + load(far, ALL_BANDS, ALL_BANDS) * share
    store(lines, 0, shallow + (deep - shallow) * (decades - lower))
    least_work = math.inf
    for band in range(BANDS):
        # Beyond the deepest line, effort grows as the depth does, which errs on the safe side.
        lines[band * LINE + CAUTION] += beyond * _CAUTION_PER_DECADE
        for part in (PATIENCE, BEAM, WORK):
            lines[band * LINE + part] += beyond * math.log(10)
        least_work = min(least_work, lines[band * LINE + WORK])
    # Calibration cannot vouch for a recall beyond the table.
    return math.inf if higher else math.exp(least_work)


@step
def choose_effort(lines: Span[f32], bands: Span[f32], distance: float, effort: Effort) -> None:
    """Set the effort for a query at a squared distance from its nearest centroid."""
    remoteness, band = math.log(distance + 1e-30), 0
    while band < BANDS - 2 and remoteness > bands[band + 1]:
        band += 1
    share = min(1.0, max(0.0, (remoteness - bands[band]) / (bands[band + 1] - bands[band] + 1e-9)))
    low, high = lines[band * LINE :], lines[(band + 1) * LINE :]
    effort.caution = low[CAUTION] + share * (high[CAUTION] - low[CAUTION])
    effort.patience = math.exp(low[PATIENCE] + share * (high[PATIENCE] - low[PATIENCE]))
    effort.beam = math.exp(low[BEAM] + share * (high[BEAM] - low[BEAM]))
    effort.work = math.exp(low[WORK] + share * (high[WORK] - low[WORK]))
