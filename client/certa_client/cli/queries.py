"""Queries, as flags or as JSON."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any, cast

import click
import numpy as np

from certa_client.cli.options import options
from certa_model.description import Description
from certa_model.errors import InvalidArgument, shown, unknown
from certa_model.indexes import METRICS, TextIndex, VectorIndex
from certa_model.queries import Bool, Boost, Hybrid, Match, MultiMatch, Nearest, Phrase, Query

_KINDS: dict[str, Any] = {
    "match": Match,
    "phrase": Phrase,
    "multi_match": MultiMatch,
    "bool": Bool,
    "boost": Boost,
    "nearest": Nearest,
    "hybrid": Hybrid,
}
_CLAUSES = ("must", "should", "must_not", "positive", "negative", "queries")

query_flags = options(
    click.option(
        "--field",
        "fields",
        multiple=True,
        metavar="COLUMN[^BOOST]",
        help="Search only these columns, with QUERY as plain words.",
    ),
    click.option("--operator", type=click.Choice(["or", "and"]), help="Any word, or every word."),
    click.option("--fuzziness", type=click.Choice([0, 1, 2, "auto"]), help="Typos per word."),
    click.option("--prefix", is_flag=True, default=None, help="The last word may be unfinished."),
    click.option("--semantic", is_flag=True, help="Search by meaning; needs a load with --embed."),
    click.option("--hybrid", is_flag=True, help="Fuse the text search with a vector search."),
    click.option("--fusion", type=click.Choice(["rrf", "weighted"]), help="How --hybrid fuses."),
    click.option("--vector", metavar="JSON|FILE.npy", help="Search near this vector."),
    click.option(
        "--vector-field", metavar="COLUMN", help="The vector column, if there are several."
    ),
    click.option("--recall", type=float, help="The share of the true neighbours to find."),
    click.option("--exact", is_flag=True, default=None, help="Compare with every vector."),
    click.option("--max-distance", type=float, help="Leave out vectors that are further away."),
    click.option("--metric", type=click.Choice(METRICS), help="For vectors that have no index."),
    click.option("--query-json", is_flag=True, help='Read QUERY as {"bool": {"must": [...]}}.'),
)


@dataclasses.dataclass(frozen=True, slots=True)
class QueryFlags:
    fields: Sequence[str]
    operator: str | None
    fuzziness: int | str | None
    prefix: bool | None
    semantic: bool
    hybrid: bool
    fusion: str | None
    vector: str | None
    vector_field: str | None
    recall: float | None
    exact: bool | None
    max_distance: float | None
    metric: str | None
    query_json: bool

    def query(self, text: str | None, describe: Callable[[], Description]) -> Query:
        word_options = self._given("operator", "fuzziness", "prefix")
        vector_options = self._given("recall", "exact", "max_distance", "metric")
        has_vector = self.semantic or self.hybrid or self.vector is not None
        has_words = self.hybrid or not has_vector or (text is not None and not self.semantic)
        if text is None and (self.semantic or self.hybrid or self.query_json):
            raise click.UsageError("--semantic, --hybrid and --query-json need a QUERY")
        if (self.fields or word_options) and (text is None or not has_words or self.query_json):
            raise click.UsageError("--field, --operator, --fuzziness and --prefix need words")
        if (vector_options or self.vector_field) and not has_vector:
            raise click.UsageError("vector options need --vector, --semantic or --hybrid")
        if self.fusion and not (has_words and has_vector):
            raise click.UsageError("--fusion needs --hybrid")

        words: Any = text
        if text is not None and self.query_json:
            words = parse_query(text)
        elif text is not None and (self.fields or word_options):
            fields = dict(map(_boosted, self.fields)) or text_columns(describe())
            words = MultiMatch(text, fields, **word_options)
        if not has_vector:
            return cast(Query, words)
        vector: Any = text if self.vector is None else _read_vector(self.vector)
        column = self.vector_field or _vector_column(describe(), embedded=self.vector is None)
        nearest = Nearest(vector, column, **vector_options)
        return Hybrid([words, nearest], **self._given("fusion")) if has_words else nearest

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def parse_query(text: str) -> Any:
    try:
        return _from_json(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"the query is not valid JSON: {error}") from None


def text_columns(description: Description) -> list[str]:
    return [one.index.column for one in description.indexes if isinstance(one.index, TextIndex)]


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_from_json, value))
    if not isinstance(value, dict):
        return value
    if len(value) != 1 or not isinstance(next(iter(value.values())), dict):
        raise InvalidArgument(f'a query looks like {{"match": {{...}}}}, not {shown(value)}')
    [(kind, arguments)] = value.items()
    if kind not in _KINDS:
        raise InvalidArgument(unknown("kind of query", kind, _KINDS))
    fields = dataclasses.fields(_KINDS[kind])
    for name in arguments.keys() - {field.name for field in fields}:
        raise InvalidArgument(unknown(f"option of {kind}", name, (field.name for field in fields)))
    for field in fields:
        if field.default is dataclasses.MISSING and field.name not in arguments:
            raise InvalidArgument(f"{kind} needs {shown(field.name)}")
    clauses = {name: _from_json(arguments[name]) for name in _CLAUSES if name in arguments}
    return _KINDS[kind](**(arguments | clauses))


def _boosted(flag: str) -> tuple[str, float]:
    column, caret, boost = flag.rpartition("^")
    try:
        return (column, float(boost)) if caret else (flag, 1.0)
    except ValueError:
        raise click.UsageError(f"--field takes COLUMN or COLUMN^2, not {flag!r}") from None


def _read_vector(given: str) -> Any:
    try:
        if given.lower().endswith(".npy"):
            return np.atleast_1d(np.load(given, mmap_mode="r").squeeze())
        return np.array(json.loads(given), np.float64)
    except (OSError, EOFError, ValueError, TypeError) as error:
        raise InvalidArgument(
            f"--vector takes a list such as [0.1, 0.2], or a .npy file: {error}"
        ) from None


def _lists_numbers(kind: Any) -> bool:
    import pyarrow as pa

    element = kind.value_type if pa.types.is_large_list(kind) else pa.null()
    return bool(pa.types.is_floating(element) or pa.types.is_integer(element))


def _vector_column(description: Description, embedded: bool) -> str:
    indexes = [one.index for one in description.indexes if isinstance(one.index, VectorIndex)]
    columns = [index.column for index in indexes if index.model or not embedded]
    if not columns and embedded:
        raise InvalidArgument(
            f"{description.name} has no embedded column; give --vector, or add one with "
            f"`certa create-index {description.name} --embed COLUMN`"
        )
    columns = columns or [one.name for one in description.schema if hasattr(one.type, "list_size")]
    columns = columns or [one.name for one in description.schema if _lists_numbers(one.type)]
    if len(columns) != 1:
        raise InvalidArgument(
            f"{description.name} has {len(columns)} vector columns; name one with --vector-field"
        )
    return columns[0]
