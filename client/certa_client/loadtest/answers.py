"""The answers that a target gives at rest, which it has to go on giving under load."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import xxhash

from certa_client.collection import Collection
from certa_client.hits import Hits
from certa_client.loadtest.plan import Plan, Variant, kind_of, requests
from certa_model.errors import CertaError, FailedPrecondition, InvalidArgument, shown
from certa_model.queries import Hybrid, Nearest, Query, is_approximate

# Writes put back rows from a sample of this size.
_SAMPLE_ROWS = 1_000
# At rest a call may be the one that opens an index, so it gets more time than under load.
_REST_TIMEOUT_SECONDS = 60


class Signature(NamedTuple):
    hits: int
    # Of the keys and scores. None where they may rightly change, as merges move rows.
    digest: int | None

    def matches(self, query: Query, hits: Hits) -> bool:
        return len(hits) == self.hits and self.digest in (None, _digest(query, hits))


class Baseline(NamedTuple):
    signatures: list[Signature]
    # Rows as they are stored. Writing them again costs a full write, and changes no exact answer.
    rows: pa.Table | None


def take_baselines(plan: Plan) -> dict[str, Baseline]:
    """Ask every query twice of each variant, and refuse to time answers that disagree."""
    writing = any(variant.writes for variant in plan.variants.values())
    baselines = {}
    for name, variant in plan.variants.items():
        with plan.connect(variant) as database:
            collection = database.collection(variant.collection, timeout=_REST_TIMEOUT_SECONDS)
            first, second = (_signatures(plan, variant, collection, writing) for _ in range(2))
            _check_same(plan, first, second, "twice in a row; is something else writing to it?")
            baselines[name] = Baseline(first, _sample(collection) if variant.writes else None)
    _check_variants_agree(plan, baselines)
    return baselines


def _signatures(
    plan: Plan, variant: Variant, collection: Collection, writing: bool
) -> list[Signature]:
    found = {}
    for request in requests(plan.queries, variant.batch):
        queries = [plan.queries[number] for number in request.numbers]
        try:
            answers = variant.search(collection, queries, _REST_TIMEOUT_SECONDS)
        except CertaError as error:
            batch = "the batch from " if len(queries) > 1 else ""
            raise type(error)(f"{batch}query {request.numbers[0] + 1}: {error}") from error
        for number, query, hits in zip(request.numbers, queries, answers, strict=True):
            steady = not writing or _is_exact(query)
            found[number] = Signature(len(hits), _digest(query, hits) if steady else None)
    return [found[number] for number in range(len(plan.queries))]


def _check_variants_agree(plan: Plan, baselines: Mapping[str, Baseline]) -> None:
    """Two variants that ask the same questions must get the same exact answers."""
    asked = {(variant.k, variant.where) for variant in plan.variants.values()}
    if len(baselines) == 2 and len(asked) == 1:
        a, b = (
            [s if _is_exact(q) else None for q, s in zip(plan.queries, b.signatures, strict=True)]
            for b in baselines.values()
        )
        _check_same(plan, a, b, "from A and from B, so their times cannot be compared")


def _check_same(
    plan: Plan, first: Sequence[Signature | None], second: Sequence[Signature | None], when: str
) -> None:
    for number, (query, one, other) in enumerate(zip(plan.queries, first, second, strict=True)):
        if one != other:
            described = f"query {number + 1} ({shown(query)})"
            raise FailedPrecondition(f"{described} did not get the same answer {when}")


def _is_exact(query: Query) -> bool:
    """Say whether the answer depends on the live rows alone."""
    if isinstance(query, Hybrid):
        return all(map(_is_exact, query.queries))
    return query.exact if isinstance(query, Nearest) else not is_approximate(query)


def _digest(query: Query, hits: Hits) -> int:
    values = hits.distances if kind_of(query) == "vector" else hits.scores
    return xxhash.xxh3_64_intdigest(repr(hits.keys.tolist()).encode() + values.tobytes())


def _sample(collection: Collection) -> pa.Table:
    keys = collection.search(k=_SAMPLE_ROWS, select=[], timeout=_REST_TIMEOUT_SECONDS).keys
    if not len(keys):
        raise InvalidArgument("--writes puts existing rows back, and the collection has none")
    columns = collection.describe(timeout=_REST_TIMEOUT_SECONDS).schema.names
    return collection.get(keys, columns, timeout=_REST_TIMEOUT_SECONDS)
