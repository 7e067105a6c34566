"""The top k of one clause, with the WAND exactness certificate.

The probe looks for k + 1 rows by score alone. Fewer than that are all there are (exhaustive). If
the k-th beats the next, no tie can belong among the first k (strict). Otherwise the rows above the
boundary stand, and the exact scorer orders those at the boundary by key (fallback).
"""

from certa_core.native.compiler import inline, step
from certa_core.native.layout import Span, f32, i64
from certa_core.native.memory import prefetch
from certa_core.ranking import ROW_BITS, TopK, offer
from certa_core.text.query.clause import Clause
from certa_core.text.scoring.batch import keep_flagged
from certa_core.text.scoring.matches import (
    Search,
    is_later_page,
    is_past_cursor,
    next_matches,
    open_source,
)
from certa_core.text.scoring.probe import (
    Probe,
    add_batch,
    most_held,
    new_probe,
    raise_floor,
)
from certa_core.text.scoring.scorer import open_scorer, raw_floor, rounding

# The fields of certa_model.results.Certificate.
ATTEMPTS, STRICT, EXHAUSTIVE, FALLBACKS, CANDIDATES = range(5)
# How to rank: by the exact scorer alone, with the certificate, or by its probe alone.
EXACT, CERTIFIED, PROBE_ONLY = range(3)


@step
def rank_clause(search: Search, clause: Clause, top: TopK, method: int, census: Span[i64]) -> None:
    """Offer `top` the clause's best k rows, and count the verdict in `census`."""
    node = clause.node
    # The proof needs scores that tell rows apart, and pruning that loses none.
    if method == EXACT or node.boost == 0 or node.wand_factor != 1:
        _search_exactly(search, clause, top)
        return
    probe = new_probe(search.arena, top.k, _ceiling(clause))
    _run_probe(search, clause, probe, top)
    verdict = _classify(probe)
    _prefetch_keys(clause, probe, top)
    if verdict == FALLBACKS:
        _settle_ties(clause, probe, top, method)
    else:
        for i in range(probe.count):
            _offer_held(clause, probe, i, top)
    # Phrases and later pages gain from the probe as well, but the certificate does not count them.
    if not (node.is_phrase or is_later_page(search)):
        census[ATTEMPTS] += 1
        census[verdict] += 1
        census[CANDIDATES] += top.k + 1 if probe.has_more else probe.count


@inline
def _classify(probe: Probe) -> int:
    if not probe.has_more:
        return EXHAUSTIVE
    if probe.count > probe.k:
        raise_floor(probe, 1)
    return STRICT if probe.count == probe.k else FALLBACKS


@inline
def _prefetch_keys(clause: Clause, probe: Probe, top: TopK) -> None:
    """Each hit misses the cache for its row and then its key. Here the misses overlap."""
    for i in range(probe.count):
        segment = probe.segments[i]
        prefetch(top.keys[segment].values, clause.field.parts[segment].index.rows[probe.docs[i]])


@inline
def _settle_ties(clause: Clause, probe: Probe, top: TopK, method: int) -> None:
    for i in range(probe.count):
        if probe.scores[i] > probe.floor:
            _offer_held(clause, probe, i, top)
    for i in range(probe.count):
        if probe.scores[i] == probe.floor and (method == CERTIFIED or top.size < top.k):
            _offer_held(clause, probe, i, top)


@inline
def _ceiling(clause: Clause) -> float:
    weights = 0.0
    for word in clause.words:
        heaviest = f32(0)
        for term in word.terms:
            heaviest = max(heaviest, term.weight)
        weights += heaviest
    return f32(weights * (1 + rounding(len(clause.words)))) * clause.node.boost


@inline
def _run_probe(search: Search, clause: Clause, probe: Probe, top: TopK) -> None:
    boost = clause.node.boost
    for segment in range(len(clause.field.parts)):
        mark = search.arena.used
        source = open_source(search, open_scorer(search.arena, clause, segment), segment)
        while next_matches(search, source, raw_floor(clause, probe.floor, boost)):
            if is_later_page(search):
                _keep_past_cursor(search, clause, segment)
            add_batch(probe, search.batch, segment, boost)
            if probe.count > most_held(probe):
                _shed_ties(clause, probe, top)
        search.arena.used = mark


@step
def _keep_past_cursor(search: Search, clause: Clause, segment: int) -> None:
    batch, rows = search.batch, clause.field.parts[segment].index.rows
    for i in range(batch.count):
        score = batch.scores[i] * clause.node.boost
        batch.flags[i] = is_past_cursor(search, score, segment, rows[batch.docs[i]])
    keep_flagged(batch, True)


@step
def _shed_ties(clause: Clause, probe: Probe, top: TopK) -> None:
    """Make room in a probe full of ties, by leaving those it does not need to the exact scorer."""
    raise_floor(probe, 1)
    # One tie more than k stays, as the evidence for a fallback.
    surplus, kept = max(0, probe.count - probe.k - 1), 0
    for i in range(probe.count):
        if surplus and probe.scores[i] == probe.floor:
            _offer_held(clause, probe, i, top)
            surplus -= 1
        else:
            probe.scores[kept], probe.docs[kept] = probe.scores[i], probe.docs[i]
            probe.segments[kept] = probe.segments[i]
            kept += 1
    probe.count = probe.next_raise = kept


@inline
def _offer_held(clause: Clause, probe: Probe, i: int, top: TopK) -> None:
    segment = probe.segments[i]
    row = clause.field.parts[segment].index.rows[probe.docs[i]]
    offer(top, probe.scores[i], segment << ROW_BITS | row)


@inline
def _search_exactly(search: Search, clause: Clause, top: TopK) -> None:
    """The exact scorer alone: every row that reaches the floor is ranked by score and key."""
    batch, boost = search.batch, clause.node.boost
    for segment in range(len(clause.field.parts)):
        mark = search.arena.used
        scorer = open_scorer(search.arena, clause, segment)
        source = open_source(search, scorer, segment)
        while next_matches(search, source, raw_floor(clause, top.floor, boost)):
            for i in range(batch.count):
                score = batch.scores[i] * boost
                if score >= top.floor:
                    row = scorer.index.rows[batch.docs[i]]
                    if is_past_cursor(search, score, segment, row):
                        offer(top, score, segment << ROW_BITS | row)
        search.arena.used = mark
