"""Turns a query into the nodes that kernels run. Queries of one shape share their nodes."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from certa_core.native.layout import Span
from certa_core.text.analysis.analyzer import GAP, count_words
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
# All that a line with no word can hold.
NO_WORD = f" {GAP}".encode()
# Small plans outlive their snapshot. A leaf takes about a kilobyte.
_REMEMBERED_PLANS, _MOST_REMEMBERED_LEAVES = 256, 64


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

    @property
    def size(self) -> int:
        return 1


# Its role, its scale and its shape.
type Child = tuple[int, float, Leaf | Group]


class Group(NamedTuple):
    kind: int
    children: tuple[Child, ...]
    minimum: int
    boost: float

    @property
    def size(self) -> int:
        """The number of its leaves."""
        return sum(child.size for _, _, child in self.children)


class Plan(NamedTuple):
    shape: Leaf | Group
    nodes: Span[Node]
    leaves: list[Leaf]
    # For each leaf, whether a match of it can make the query match.
    positives: list[bool]
    # What `Node.field` indexes.
    columns: list[str]
    # Whether a match of any one of its positive leaves is a match of the whole.
    is_union: bool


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


def shape_of(query: TextQuery, clauses: list[WordQuery]) -> Leaf | Group:
    """Return the shape of a query that has no plain strings. List the clauses that have a text."""
    if isinstance(query, Bool):
        roles = (MUST, query.must), (SHOULD, query.should), (MUST_NOT, query.must_not)
        children = [
            (role, 1.0, shape_of(each, clauses)) for role, listed in roles for each in listed
        ]
        return _group(SUM, children, int(query.minimum_should_match))
    if isinstance(query, Boost):
        positive, negative = shape_of(query.positive, clauses), shape_of(query.negative, clauses)
        return _group(
            SUM, [(MUST, 1.0, positive), (NEGATIVE, float(query.negative_boost), negative)], 0
        )
    assert not isinstance(query, str)
    clauses.append(query)
    if isinstance(query, MultiMatch) and query.combined:
        return _combined(query)
    leaves = leaves_of(query)
    return (
        leaves[0] if len(leaves) == 1 else _group(BEST, [(SHOULD, 1.0, leaf) for leaf in leaves], 1)
    )


def _combined(query: MultiMatch) -> Group:
    if query.fuzziness:
        raise InvalidArgument("combined fields take no fuzziness; leave one of the two out")
    leaves, words = leaves_of(query), max(1, count_words(query.text))
    if words * len(leaves) > MAX_TOTAL_WORDS:
        raise too_many_words()

    def word(is_prefix: bool) -> Group:
        options: dict[str, Any] = {"boost": 1.0, "minimum": 1, "ends_in_prefix": is_prefix}
        fields = [
            (SHOULD, float(scale), leaf._replace(unweighted=True, **options))
            for leaf, scale in zip(leaves, query.field_boosts.values(), strict=True)
        ]
        return _group(COMBINE, fields, 1, float(query.boost))

    role = MUST if query.operator == "and" else SHOULD
    children = [(role, 1.0, word(False))] * (words - 1) + [(role, 1.0, word(bool(query.prefix)))]
    return _group(SUM, children, 0 if role == MUST else int(query.minimum_should_match))


def _group(kind: int, children: Sequence[Child], minimum: int, boost: float = 1.0) -> Group:
    """With no child that must match, one of the others has to."""
    if sum(child.size for _, _, child in children) > MAX_TOTAL_WORDS:
        raise too_many_words()
    least = all(role != MUST for role, _, _ in children)
    return Group(kind, tuple(children), max(minimum, int(least)), boost)


def too_many_words() -> InvalidArgument:
    return InvalidArgument(
        f"a query may have at most {MAX_TOTAL_WORDS:,} words, counted once in each field"
    )


def without_blanks(
    shape: Leaf | Group, lines: Iterator[bytes], kept_lines: list[bytes]
) -> Leaf | Group | None:
    """Drop the clauses with no word left after analysis, as if they had not been given."""
    if isinstance(shape, Leaf):
        if not (line := next(lines)).strip(NO_WORD):
            return None
        kept_lines.append(line)
        return shape
    children, earlier = [], len(kept_lines)
    for role, scale, child in shape.children:
        if (kept := without_blanks(child, lines, kept_lines)) is not None:
            children.append((role, scale, kept))
    if all(role == NEGATIVE for role, _, _ in children):
        del kept_lines[earlier:]
        return None
    return _group(shape.kind, children, shape.minimum, shape.boost)


def _is_union(shape: Leaf | Group) -> bool:
    if isinstance(shape, Leaf):
        return shape.minimum == 1
    deciding = [(role, child) for role, _, child in shape.children if role != NEGATIVE]
    roles = [role for role, _ in deciding]
    needs_one = (roles, shape.minimum) in (([MUST], 0), ([SHOULD] * len(roles), 1))
    return needs_one and all(_is_union(child) for _, child in deciding)


def plan_of_shape(shape: Leaf | Group) -> Plan:
    return _remembered_plan(shape) if shape.size <= _MOST_REMEMBERED_LEAVES else _plan(shape)


def _plan(shape: Leaf | Group) -> Plan:
    nodes: list[dict[str, Any]] = []
    leaves: list[Leaf] = []
    columns: dict[str, int] = {}

    def place(shape: Leaf | Group, role: int, scale: float, is_positive: bool) -> int:
        node: dict[str, Any] = shape._asdict()
        if isinstance(shape, Leaf):
            leaves.append(shape)
            node.update(kind=LEAF, field=columns.setdefault(node.pop("column"), len(columns)))
        children = [
            place(child, role, scale, is_positive and role in (MUST, SHOULD))
            for role, scale, child in node.pop("children", ())
        ]
        number = len(nodes)
        for child, next_sibling in pairwise([*children, -1]):
            nodes[child].update(parent=number, next_sibling=next_sibling)
            if node["kind"] != SUM:
                nodes[child]["unit"] = number
        unit = -1 if node["kind"] == SUM else number
        node.update(role=role, scale=scale, is_positive=is_positive, parent=-1, unit=unit)
        node.update(first_child=children[0] if children else -1, child_count=len(children))
        nodes.append(node)
        return number

    place(shape, MUST, 1.0, True)
    positives = [node["is_positive"] for node in nodes if node["kind"] == LEAF]
    table = Node.table([Node(**node) for node in nodes])
    return Plan(shape, table, leaves, positives, list(columns), _is_union(shape))


_remembered_plan = lru_cache(_REMEMBERED_PLANS)(_plan)
