"""Answers a batch of queries."""

from collections.abc import Sequence

from certa_core.filter import row_mask
from certa_core.search.rows import fetch_columns, selected_columns
from certa_core.snapshot import Snapshot
from certa_model.call import Call
from certa_model.checks import check_integer
from certa_model.limits import MAX_K
from certa_model.options import SearchOptions
from certa_model.queries import Nearest, Query
from certa_model.results import Results


def search(
    snapshot: Snapshot, queries: Sequence[Query], options: SearchOptions, call: Call
) -> Results:
    check_integer("k", options.k, 1, MAX_K)
    mask = row_mask(snapshot, options.where)
    names = selected_columns(snapshot, options.select)
    if queries and isinstance(queries[0], Nearest):
        from certa_core import vector

        ranking = vector.search_vectors(snapshot, queries, options.k, mask, call)
    else:
        from certa_core import text

        ranking = text.search_text(snapshot, queries, options.k, mask, call)
    return Results(
        snapshot.token,
        snapshot.key,
        ranking.offsets,
        ranking.keys,
        ranking.scores,
        ranking.certificates,
        fetch_columns(snapshot, ranking.addresses, names) if names else None,
    )
