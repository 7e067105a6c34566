"""Turns a query into the nodes that kernels run. Queries of one shape share their nodes."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from certa_core.native.layout import Span
from certa_core.text.analysis.analyzer import GAP, Analyzer
from certa_core.text.query.clause import (
    AUTO_FUZZINESS,
    BEST,
    COMBINE,
    LEAF,
    MUST,
    MUST_NOT,
    NEGATIVE,
    SHOULD,
    SUM,
    Node,
)
from certa_model.errors import InvalidArgument
from certa_model.limits import MAX_TOTAL_WORDS
from certa_model.queries import Bool, Boost, Match, MultiMatch, Phrase, TextQuery

WordQuery = Match | Phrase | MultiMatch
_REMEMBERED_PLANS = 256


class Leaf(NamedTuple):
    """The column that a leaf searches, then the fields of its Node."""

    column: str
    boost: float = 1.0
    needs_all: bool = False
    minimum: int = 1
    is_phrase: bool = False
    slop: int = 0
    fuzziness: int = 0
    prefix_length: int = 0
    max_expansions: int = 1
    lexicographic: bool = False
    ends_in_prefix: bool = False
    wand_factor: float = 1.0
    unweighted: bool = False


class Group(NamedTuple):
    kind: int
    # (role, scale, shape) for each.
    children: tuple[tuple[int, float, "Leaf | Group"], ...]
    minimum: int = 1
    boost: float = 1.0


class Plan(NamedTuple):
    nodes: Span[Node]
    leaves: list[Leaf]
    # What `Node.field` indexes.
    columns: list[str]


def leaves_of(query: WordQuery) -> list[Leaf]:
    """Return a leaf for each field of a query."""
    is_phrase = isinstance(query, Phrase)
    needs_all = isinstance(query, Phrase) or query.operator == "and"
    options = (
        needs_all,
        1 if isinstance(query, Phrase) or needs_all else int(query.minimum_should_match),
        is_phrase,
        int(query.slop) if isinstance(query, Phrase) else 0,
        AUTO_FUZZINESS if query.fuzziness == "auto" else int(query.fuzziness),
        int(query.prefix_length),
        int(query.max_expansions),
        query.expansion == "lexicographic",
        bool(query.prefix),
        1.0 if isinstance(query, Phrase) else float(query.wand_factor),
    )
    boosts = query.field_boosts if isinstance(query, MultiMatch) else {query.field: 1.0}
    return [
        Leaf(column, float(boost) * float(query.boost), *options)
        for column, boost in boosts.items()
    ]


def plan_of_leaves(leaves: Sequence[Leaf]) -> Plan:
    return _plan([(leaf, {}) for leaf in leaves])


@lru_cache(_REMEMBERED_PLANS)
def plan_of_shape(shape: Leaf | Group) -> Plan:
    placed: list[tuple[Leaf | Group, dict[str, Any]]] = []

    def visit(shape: Leaf | Group, **place: Any) -> dict[str, Any]:
        children = [
            visit(
                child,
                role=role,
                scale=scale,
                depth=place["depth"] + 1,
                is_first_child=i == 0,
                is_positive=place["is_positive"] and role in (MUST, SHOULD),
            )
            for i, (role, scale, child) in enumerate(
                shape.children if isinstance(shape, Group) else ()
            )
        ]
        for child_place in children:
            child_place["parent"] = len(placed)
        placed.append((shape, place))
        return place

    visit(shape, depth=0, is_positive=True, parent=-1)
    return _plan(placed)


def _plan(placed: Sequence[tuple[Leaf | Group, dict[str, Any]]]) -> Plan:
    leaves = [shape for shape, _ in placed if isinstance(shape, Leaf)]
    columns = list(dict.fromkeys(leaf.column for leaf in leaves))
    nodes = []
    for shape, place in placed:
        fields = shape._asdict()
        if isinstance(shape, Leaf):
            fields |= {"kind": LEAF, "field": columns.index(fields.pop("column"))}
        else:
            del fields["children"]
        nodes.append(Node(**fields, **place))
    return Plan(Node.table(nodes), leaves, columns)


class Shaper:
    """Works out a nested query's shape, and collects the line of each of its leaves.

    A clause with no word left after analysis has no shape, and its parent goes on without it.
    """

    def __init__(self, analyzer_of: Callable[[Leaf], Analyzer]) -> None:
        self._analyzer_of = analyzer_of
        self._word_count = 0
        # A lone MultiMatch comes here for its later pages, which must be allowed as its first was.
        self._is_nested = False
        self.lines: list[bytes] = []

    def shape(self, query: TextQuery) -> Leaf | Group | None:
        if isinstance(query, Bool):
            return self._bool(query)
        if isinstance(query, Boost):
            if (positive := self.shape(query.positive)) is None:
                return None
            negative = self._children(NEGATIVE, [query.negative], float(query.negative_boost))
            return Group(SUM, ((MUST, 1.0, positive), *negative), minimum=0)
        assert not isinstance(query, str), "the search layer parses plain strings"
        if isinstance(query, MultiMatch) and query.combined:
            return self._combined(query)
        leaves = [leaf for leaf in leaves_of(query) if self._add_line(self._line(leaf, query.text))]
        if len(leaves) > 1:
            return Group(BEST, tuple((SHOULD, 1.0, leaf) for leaf in leaves))
        return leaves[0] if leaves else None

    def _bool(self, query: Bool) -> Group | None:
        must, should = self._children(MUST, query.must), self._children(SHOULD, query.should)
        children = (*must, *should, *self._children(MUST_NOT, query.must_not))
        minimum = max(int(query.minimum_should_match), 0 if must else 1)
        return Group(SUM, children, minimum) if children else None

    def _children(
        self, role: int, queries: Sequence[TextQuery], scale: float = 1.0
    ) -> list[tuple[int, float, Leaf | Group]]:
        self._is_nested = True
        return [(role, scale, shape) for shape in map(self.shape, queries) if shape is not None]

    def _combined(self, query: MultiMatch) -> Group | None:
        leaves, self._is_nested = leaves_of(query), True
        if query.fuzziness:
            raise InvalidArgument("combined fields take no fuzziness; leave one of the two out")
        first, *others = map(self._analyzer_of, leaves)
        if not all(other is first or other.analyses_as(first) for other in others):
            raise InvalidArgument(
                "combined fields must have the same language, stop words and synonyms"
            )
        words = self._line(leaves[0], query.text).split()
        role, children = MUST if query.operator == "and" else SHOULD, []
        for place, word in enumerate(words, 1):
            if word == GAP.encode():
                continue
            is_prefix = query.prefix and place == len(words)
            options: dict[str, Any] = {"boost": 1.0, "minimum": 1, "ends_in_prefix": is_prefix}
            fields = tuple(
                (SHOULD, float(scale), leaf._replace(unweighted=True, **options))
                for leaf, scale in zip(leaves, query.field_boosts.values(), strict=True)
                if self._add_line(word)
            )
            children.append((role, 1.0, Group(COMBINE, fields, boost=float(query.boost))))
        minimum = 0 if role == MUST else int(query.minimum_should_match)
        return Group(SUM, tuple(children), minimum) if children else None

    def _line(self, leaf: Leaf, text: str) -> bytes:
        return self._analyzer_of(leaf).lines([text], leaf.ends_in_prefix)

    def _add_line(self, line: bytes) -> bool:
        if not line.strip(b" " + GAP.encode()):
            return False
        self._word_count += len(line.split())
        if self._is_nested and self._word_count > MAX_TOTAL_WORDS:
            raise InvalidArgument(
                f"a query may have at most {MAX_TOTAL_WORDS:,} words, counted once in each field"
            )
        self.lines.append(line)
        return True
