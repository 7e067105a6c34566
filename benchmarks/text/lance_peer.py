"""Lance through pylance, which has one call per query."""

from collections.abc import Sequence
from pathlib import Path

import lance
from lance.query import FullTextOperator, FullTextQuery, MatchQuery, MultiMatchQuery, PhraseQuery

from benchmarks.data import atomic
from benchmarks.text.corpora import Corpus
from benchmarks.text.workloads import FIELD_BOOSTS, Hits, Kind, Workload
from benchmarks.timing import timed


class Lance:
    def __init__(self, corpus: Corpus, fields: Sequence[str]) -> None:
        self._dataset = lance.dataset(lance_index(corpus, fields))
        for field in fields:
            self._dataset.prewarm_index(field, with_position=True)

    def search(self, workload: Workload, k: int) -> list[Hits]:
        return [self._search(_query(workload.kind, text), k) for text in workload.texts]

    def seconds(self, workload: Workload, k: int) -> float:
        return timed(lambda: self.search(workload, k))()

    def _search(self, query: FullTextQuery, k: int) -> Hits:
        hits = self._dataset.to_table(
            full_text_query=query, columns=["_score"], with_row_id=True, limit=k
        )
        return Hits(hits["_rowid"].to_numpy(), hits["_score"].to_numpy())


def lance_index(corpus: Corpus, fields: Sequence[str]) -> Path:
    folder = corpus.index_folder("lance", fields)
    if not folder.exists():
        with atomic(folder) as target:
            # In a single fragment a row's id is its key, and costs no look-up.
            rows = corpus.table(fields)
            dataset = lance.write_dataset(rows, target, max_rows_per_file=len(rows))
            for field in fields:
                add_text_index(dataset, field)
    return folder


def add_text_index(dataset: lance.LanceDataset, field: str) -> None:
    dataset.create_scalar_index(
        field,
        "INVERTED",
        name=field,
        with_position=True,
        stem=False,
        remove_stop_words=False,
        max_token_length=None,
    )


def _query(kind: Kind, text: str) -> FullTextQuery:
    match kind:
        case "or":
            return MatchQuery(text, "body")
        case "and":
            return MatchQuery(text, "body", operator=FullTextOperator.AND)
        case "phrase":
            return PhraseQuery(text, "body")
        case "multi":
            return MultiMatchQuery(text, list(FIELD_BOOSTS), boosts=list(FIELD_BOOSTS.values()))
        case _:
            raise ValueError(f"Lance is no peer for {kind} queries")
