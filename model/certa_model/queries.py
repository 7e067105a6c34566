"""What a caller can ask for.

Queries are plain records that do nothing when made, because a batch makes one per search.
`check_query` validates one, whoever made it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certa_model import limits
from certa_model.checks import check_choice, check_integer, check_list, check_number, check_text
from certa_model.errors import InvalidArgument, shown
from certa_model.indexes import METRICS, Metric

type Operator = Literal["or", "and"]
type Fuzziness = Literal[0, 1, 2, "auto"]
type Expansion = Literal["closest", "lexicographic"]


@dataclass(slots=True)
class Match:
    """BM25 over the words of `text`. With `prefix`, the last word may be unfinished."""

    text: str
    field: str
    operator: Operator = "or"
    boost: float = 1.0
    fuzziness: Fuzziness = 0
    prefix_length: int = 0
    max_expansions: int = 50
    expansion: Expansion = "closest"
    wand_factor: float = 1.0
    minimum_should_match: int = 1
    prefix: bool = False


@dataclass(slots=True)
class Phrase:
    """The words in order, with at most `slop` extra positions in all. Scored as their AND."""

    text: str
    field: str
    slop: int = 0
    boost: float = 1.0
    fuzziness: Fuzziness = 0
    prefix_length: int = 0
    max_expansions: int = 50
    expansion: Expansion = "closest"
    prefix: bool = False


@dataclass(slots=True)
class MultiMatch:
    """A Match per field; a row scores its best boosted field.

    With `combined`, the fields count as one, each weighted by its boost (BM25F).
    """

    text: str
    fields: Sequence[str] | Mapping[str, float]
    operator: Operator = "or"
    boost: float = 1.0
    fuzziness: Fuzziness = 0
    prefix_length: int = 0
    max_expansions: int = 50
    expansion: Expansion = "closest"
    wand_factor: float = 1.0
    minimum_should_match: int = 1
    prefix: bool = False
    combined: bool = False

    @property
    def field_boosts(self) -> Mapping[str, float]:
        return self.fields if isinstance(self.fields, Mapping) else dict.fromkeys(self.fields, 1.0)


@dataclass(slots=True)
class Bool:
    """The sum of the matching clauses. With no `must`, at least one `should` has to match."""

    must: Sequence[TextQuery] = ()
    should: Sequence[TextQuery] = ()
    must_not: Sequence[TextQuery] = ()
    minimum_should_match: int = 0


@dataclass(slots=True)
class Boost:
    """Matches of `positive`, less `negative_boost` times their `negative` score."""

    positive: TextQuery
    negative: TextQuery
    negative_boost: float = 0.5


@dataclass(slots=True)
class Nearest:
    """The rows closest to `vector`. `recall` is the mean recall@k to reach.

    `metric` is for a column with no index. `nprobes` and `refine` override `recall`.
    """

    vector: ArrayLike
    field: str
    recall: float = 0.95
    exact: bool = False
    max_distance: float | None = None
    metric: Metric | None = None
    nprobes: int | None = None
    refine: int | None = None


@dataclass(slots=True)
class Hybrid:
    """Fuses the rankings of `queries`, by reciprocal rank or by normalized score."""

    queries: Sequence[TextQuery | Nearest]
    fusion: Literal["rrf", "weighted"] = "rrf"
    weights: Sequence[float] | None = None


# A plain string is what people type in a search box.
type TextQuery = Match | Phrase | MultiMatch | Bool | Boost | str
# None matches every row, so that a filter can stand alone.
type Query = TextQuery | Nearest | Hybrid | None


def is_approximate(query: Query) -> bool:
    """Say whether a `wand_factor` lets the query skip text matches."""
    match query:
        case Match() | MultiMatch():
            return query.wand_factor != 1
        case Bool():
            return any(map(is_approximate, (*query.must, *query.should, *query.must_not)))
        case Boost():
            return is_approximate(query.positive) or is_approximate(query.negative)
        case Hybrid():
            return any(map(is_approximate, query.queries))
    return False


def query_vector(vector: ArrayLike) -> NDArray[np.float32]:
    """Convert the vector of a Nearest. A number too large for float32 becomes infinite."""
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(vector).astype(np.float32, casting="same_kind", copy=False)
        if array.ndim == 1:
            return array
    except TypeError, ValueError:
        pass
    raise InvalidArgument(f"a query vector must be a flat list of numbers, not {shown(vector)}")


def check_query(query: object) -> None:
    """Refuse a malformed query. The engine checks what needs the collection, vectors included."""
    if isinstance(query, Hybrid):
        _check_hybrid(query)
    elif isinstance(query, Nearest):
        _check_nearest(query)
    elif query is not None:
        _check_text_query(query)


def _check_text_query(root: object) -> None:
    for count, query in enumerate(_clauses(root, depth=1)):
        if count > limits.MAX_CLAUSES:
            raise InvalidArgument(f"a query may have at most {limits.MAX_CLAUSES:,} clauses")
        if isinstance(query, str):
            check_text("the query text", query, limits.MAX_QUERY_CHARACTERS)
        elif isinstance(query, Match | Phrase | MultiMatch):
            _check_words(query)
        elif isinstance(query, Bool):
            check_integer("minimum_should_match", query.minimum_should_match, 0, limits.MAX_CLAUSES)
        elif isinstance(query, Boost):
            check_number("negative_boost", query.negative_boost, 0, limits.MAX_BOOST)
        else:
            raise InvalidArgument(
                "expected a string, Match, Phrase, MultiMatch, Bool or Boost, "
                f"not {type(query).__name__}"
            )


def _clauses(query: object, depth: int) -> Iterator[object]:
    if depth > limits.MAX_NESTING:
        raise InvalidArgument(f"queries may nest at most {limits.MAX_NESTING} deep")
    yield query
    children: Sequence[object] = ()
    if isinstance(query, Boost):
        children = query.positive, query.negative
    elif isinstance(query, Bool):
        for name in ("must", "should", "must_not"):
            check_list(f"a Bool's `{name}`", getattr(query, name), limits.MAX_CLAUSES)
        children = *query.must, *query.should, *query.must_not
    for child in children:
        yield from _clauses(child, depth + 1)


def _check_words(query: Match | Phrase | MultiMatch) -> None:
    check_text("the query text", query.text, limits.MAX_QUERY_CHARACTERS)
    check_number("boost", query.boost, 0, limits.MAX_BOOST)
    check_choice("fuzziness", query.fuzziness, (0, 1, 2, "auto"))
    check_integer("prefix_length", query.prefix_length, 0, limits.MAX_QUERY_CHARACTERS)
    check_integer("max_expansions", query.max_expansions, 1, limits.MAX_EXPANSIONS)
    check_choice("expansion", query.expansion, ("closest", "lexicographic"))
    check_choice("prefix", query.prefix, (False, True))
    if isinstance(query, MultiMatch):
        _check_fields(query)
    else:
        check_text("field", query.field)
    if isinstance(query, Phrase):
        check_integer("slop", query.slop, 0, limits.MAX_SLOP)
    else:
        check_choice("operator", query.operator, ("or", "and"))
        check_number("wand_factor", query.wand_factor, 1, 100)
        check_integer("minimum_should_match", query.minimum_should_match, 1, limits.MAX_QUERY_WORDS)


def _check_fields(query: MultiMatch) -> None:
    names = list(query.fields) if isinstance(query.fields, Mapping) else query.fields
    check_list("fields", names, limits.MAX_CLAUSES)
    if not names:
        raise InvalidArgument("MultiMatch needs at least one field")
    for name in names:
        check_text("field", name)
    for name, boost in query.field_boosts.items():
        check_number(f"the boost of {shown(name)}", boost, 0, limits.MAX_BOOST)
    check_choice("combined", query.combined, (False, True))


def _check_nearest(query: Nearest) -> None:
    check_text("field", query.field)
    check_number("recall", query.recall, 0.01, 1)
    check_choice("exact", query.exact, (False, True))
    check_choice("metric", query.metric, (*METRICS, None))
    if query.max_distance is not None:
        check_number("max_distance", query.max_distance, float("-inf"), float("inf"))
    for name in ("nprobes", "refine"):
        if (value := getattr(query, name)) is not None:
            check_integer(name, value, 1, 1_000_000)


def _check_hybrid(query: Hybrid) -> None:
    check_list("queries", query.queries, limits.MAX_HYBRID_LEGS)
    if not query.queries:
        raise InvalidArgument("Hybrid needs at least one query")
    for leg in query.queries:
        if isinstance(leg, Nearest):
            _check_nearest(leg)
        else:
            _check_text_query(leg)
    check_choice("fusion", query.fusion, ("rrf", "weighted"))
    if query.weights is not None:
        check_list("weights", query.weights, limits.MAX_HYBRID_LEGS)
        if len(query.weights) != len(query.queries):
            raise InvalidArgument("Hybrid needs one weight for each query")
        for weight in query.weights:
            check_number("a weight", weight, 0, limits.MAX_BOOST)
