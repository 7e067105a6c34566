"""Reads the shape of a filter into a template: a function from its values to its predicate.

Only the kinds of node listed here are accepted. Anything else is refused by name.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import pyarrow as pa
import sqlglot
from sqlglot import Token, TokenType, exp
from sqlglot.errors import ParseError, SqlglotError

from certa_core.filter import comparisons, moments
from certa_core.filter.columns import Column, find_column
from certa_core.filter.predicates import AllOf, AnyOf, Others, Predicate, join
from certa_model.errors import InvalidArgument, shown, unknown

type Node = Any
# The literals in order, and last a mapping of the parameters.
type Values = Sequence[Any]
type Template = Callable[[Values], Predicate]
type Operand = Callable[[Values], Any]

_SIGNS = {exp.EQ: "=", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_TIME_READERS = {
    "DATE": moments.read_date,
    "TIME": moments.read_time_of_day,
    "TIMESTAMP": moments.read_instant,
    "TIMESTAMPTZ": moments.read_instant,
}
_LIST_FUNCTIONS: dict[str, type[AllOf | AnyOf] | None] = {
    "list_contains": None,
    "list_has_any": AnyOf,
    "list_has_all": AllOf,
}
_WORDS_BEFORE_PARENTHESES = {
    "and",
    "any",
    "between",
    "cast",
    "from",
    "ilike",
    "in",
    "like",
    "not",
    "or",
}
# More than any accepted filter makes. It stops sqlglot where it would backtrack without end.
_NODES_PER_TOKEN = 8
_ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%", exp.Neg: "-"}
_SUPPORTED = (
    "filters compare columns with values, using =, !=, <, <=, >, >=, IN, BETWEEN, LIKE, ILIKE, "
    "IS NULL, list_contains, list_has_any, list_has_all, AND, OR and NOT"
)
# Short shapes outlive their snapshot. A tree takes about 250 bytes for each character.
_LONGEST_REMEMBERED = 1_000


def read_template(shape: str, sql: str, schema: pa.Schema) -> Template:
    """`shape` is `sql` with its literals lifted out."""
    try:
        try:
            tree = (_remembered_tree if len(shape) <= _LONGEST_REMEMBERED else _parse)(shape)
        except InvalidArgument:
            # A message about the caller's own text is the one that they can act on.
            _parse(sql)
            raise InvalidArgument(f"the filter is not supported: {_SUPPORTED}") from None
        return _Reader(schema).condition(tree, False)
    except RecursionError:
        raise InvalidArgument("the filter is nested too deeply") from None


def _parse(sql: str) -> Node:
    try:
        tokens = sqlglot.tokenize(sql)
        _check_calls(tokens)
        parser = sqlglot.Parser(max_nodes=_NODES_PER_TOKEN * len(tokens) + 100)
        trees = parser.parse_into(exp.Condition, tokens, sql)
    except ParseError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, RecursionError):
            raise cause from None
        found = error.errors[0] if error.errors else {}
        near = f"{found.get('highlight') or ''}{found.get('end_context') or ''}"
        raise InvalidArgument(
            f"the filter is not valid SQL near {shown(near)}; {_SUPPORTED}"
        ) from None
    except SqlglotError:
        raise InvalidArgument("the filter is not valid SQL: is a quote left open?") from None
    if len(trees) != 1 or trees[0] is None:
        raise InvalidArgument("a filter must be exactly one condition, such as `year >= 2020`")
    return trees[0]


_remembered_tree = lru_cache(maxsize=64)(_parse)


def _check_calls(tokens: list[Token]) -> None:
    """Refuse other functions unparsed: sqlglot renames them, and nested ones take it minutes."""
    in_brackets = False
    for token, following in pairwise(tokens):
        if token.token_type in (TokenType.L_BRACKET, TokenType.R_BRACKET):
            if in_brackets and token.token_type is TokenType.L_BRACKET:
                raise InvalidArgument(f"a list within a list is not supported: {_SUPPORTED}")
            in_brackets = token.token_type is TokenType.L_BRACKET
        if following.token_type is TokenType.L_PAREN and token.text.isidentifier():
            name = token.text.lower().replace("array_", "list_")
            if name in _LIST_FUNCTIONS:
                token.text = name
            elif name not in _WORDS_BEFORE_PARENTHESES:
                raise InvalidArgument(
                    f"the function {shown(token.text)} is not supported: {_SUPPORTED}"
                )


@dataclass(frozen=True, slots=True)
class _Limit:
    """The template that compares a column of single values with a value."""

    column: Column
    sign: str
    value: Operand

    def __call__(self, values: Values) -> Predicate:
        return comparisons.compare(self.column, self.sign, self.value(values))


class _Reader:
    def __init__(self, schema: pa.Schema) -> None:
        self._column = cache(partial(find_column, schema))

    def condition(self, node: Node, negated: bool) -> Template:
        while type(node) in (exp.Paren, exp.Not):
            node, negated = node.this, negated != (type(node) is exp.Not)
        negated ^= bool(node.args.get("negate"))
        match node:
            case exp.And() | exp.Or():
                parts = [self.condition(part, negated) for part in node.flatten()]
                return _joined(parts, isinstance(node, exp.And) != negated)
            case exp.EQ(expression=exp.Any()):
                return self._membership(node.this, [], node.expression.this, negated)
            case exp.In() if not node.args.get("query") and not node.args.get("unnest"):
                return self._membership(
                    node.this, node.expressions, node.args.get("field"), negated
                )
            case exp.Between() if not node.args.get("symmetric"):
                low = self._comparison(node.this, ">=", node.args["low"], negated)
                high = self._comparison(node.this, "<=", node.args["high"], negated)
                return _joined([low, high], not negated)
            case exp.Is(expression=exp.Null()):
                operand = self._operand(node.this)
                return lambda values: comparisons.is_null(operand(values), negated)
            case exp.Is(expression=exp.Boolean()):
                test = self.condition(node.this, not node.expression.this)
                return (lambda values: Others(test(values))) if negated else test
            case exp.NullSafeEQ() | exp.NullSafeNEQ():
                left, right = self._operand(node.this), self._operand(node.expression)
                differs = negated != isinstance(node, exp.NullSafeNEQ)
                return lambda values: comparisons.is_same(left(values), right(values), differs)
            case exp.Like() | exp.ILike():
                return self._like(node, lambda _: "", negated)
            case exp.Escape(this=exp.Like() | exp.ILike()):
                negated ^= bool(node.this.args.get("negate"))
                return self._like(node.this, self._operand(node.expression), negated)
            case exp.Anonymous() if node.name in _LIST_FUNCTIONS:
                return self._list_function(node, negated)
        if type(node) in _SIGNS:
            return self._comparison(node.this, _SIGNS[type(node)], node.expression, negated)
        return self._comparison(node, "=", exp.true(), negated)

    def _comparison(self, left_node: Node, sign: str, right_node: Node, negated: bool) -> Template:
        left, right = self._operand(left_node), self._operand(right_node)
        sign = comparisons.NEGATED[sign] if negated else sign
        if type(left_node) is exp.Column and type(right_node) in (exp.Literal, exp.Placeholder):
            column = self._column(tuple(_path(left_node)))
            if not (column.is_list or pa.types.is_null(column.type)):
                return _Limit(column, sign, right)
        return lambda values: comparisons.compare(left(values), sign, right(values))

    def _membership(self, node: Node, listed: list[Node], source: Node, negated: bool) -> Template:
        if source is None and not listed:
            raise InvalidArgument("IN needs at least one value, or a list parameter")
        operand = self._operand(node)
        if source is not None and type(source.unnest()) in (exp.Column, exp.Dot):
            column = self._operand(source)
            return lambda values: comparisons.contains(
                column(values), operand(values), negated, nulls_count=True
            )
        choices = self._list(listed if source is None else [source])
        return lambda values: comparisons.is_in(operand(values), choices(values), negated)

    def _like(self, node: Node, escape: Operand, negated: bool) -> Template:
        column, pattern = self._operand(node.this), self._operand(node.expression)
        ignore_case = isinstance(node, exp.ILike)
        return lambda values: comparisons.like(
            column(values), pattern(values), escape(values), ignore_case, negated
        )

    def _list_function(self, node: Node, negated: bool) -> Template:
        if len(node.expressions) != 2:
            raise InvalidArgument(f"{node.name} takes a column of lists and what to look for")
        column, wanted = map(self._operand, node.expressions)
        if kind := _LIST_FUNCTIONS[node.name]:
            listed = self._list(node.expressions[1:])
            return lambda values: comparisons.holds(column(values), listed(values), kind, negated)
        return lambda values: comparisons.contains(
            column(values), wanted(values), negated, nulls_count=False
        )

    def _list(self, nodes: Sequence[Node]) -> Callable[[Values], list[Any]]:
        items = list(map(self._operand, nodes))
        return lambda values: list(_flattened(item(values) for item in items))

    def _operand(self, node: Node) -> Operand:
        while type(node) is exp.Paren:
            node = node.this
        match node:
            case exp.Literal(is_string=True):
                return itemgetter(int(node.this))
            case exp.Placeholder() if node.this:
                name = str(node.this)
                return lambda values: _parameter(values[-1], name)
            case exp.Null() | exp.Boolean():
                constant = node.this if isinstance(node, exp.Boolean) else None
                return lambda _: constant
            case exp.Array():
                return self._list(node.expressions)
            case exp.Cast() if node.to.this.name in _TIME_READERS:
                text, kind = self._operand(node.this), node.to.this.name
                return lambda values: _moment(kind, text(values))
            case exp.Column() | exp.Dot():
                column = self._column(tuple(_path(node)))
                # A column that has only ever held nulls has no type yet, and acts as NULL.
                operand = None if pa.types.is_null(column.type) else column
                return lambda _: operand
        raise _unsupported(node)


def _joined(parts: Sequence[Template], needs_all: bool) -> Template:
    kind = AllOf if needs_all else AnyOf
    if needs_all:
        parts = _with_limits_paired(parts)
    return (
        parts[0] if len(parts) == 1 else lambda values: join([part(values) for part in parts], kind)
    )


def _with_limits_paired(parts: Sequence[Template]) -> list[Template]:
    """Make one template of each lower limit and an upper one on its column that comes next."""
    paired: list[Template] = []
    for part in parts:
        match paired[-1:], part:
            case [_Limit(column, ">" | ">=") as low], _Limit(other, "<" | "<=") as high if (
                other is column
            ):
                paired[-1] = _between(low, high)
            case _:
                paired.append(part)
    return paired


def _between(lower: _Limit, upper: _Limit) -> Template:
    column, low_sign, high_sign = lower.column, lower.sign, upper.sign
    low, high = lower.value, upper.value
    return lambda values: comparisons.between(
        column, low(values), low_sign, high(values), high_sign
    )


def _flattened(items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        yield from item if type(item) is list else (item,)


def _path(node: Node) -> list[str]:
    if isinstance(node, exp.Identifier):
        return [node.this]
    if isinstance(node, exp.Dot):
        return _path(node.this) + _path(node.expression)
    if isinstance(node, exp.Column):
        return [name for part in node.parts for name in _path(part)]
    raise _unsupported(node)


def _parameter(params: Mapping[str, Any], name: str) -> Any:
    if name not in params:
        raise InvalidArgument(unknown("parameter", name, params))
    return params[name]


def _moment(kind: str, value: Any) -> Any:
    try:
        return None if value is None else _TIME_READERS[kind](value)
    except ValueError, TypeError:
        raise InvalidArgument(f"{kind} takes a string in ISO 8601 form") from None


def _unsupported(node: Node) -> InvalidArgument:
    if isinstance(node, exp.Anonymous):
        name = f"the function {shown(node.name)}"
    elif type(node) in _ARITHMETIC:
        name = f"arithmetic ({_ARITHMETIC[type(node)]})"
    elif isinstance(node, exp.Cast):
        name = f"CAST to {node.to.this.name}"
    elif isinstance(node, exp.Placeholder):
        name = "a parameter without a name (write :name)"
    elif isinstance(node, exp.Literal):
        name = f"the number {shown(node.this)}"
    elif node.find(exp.Select):
        name = "a subquery"
    elif isinstance(node, exp.Func):
        name = node.sql_name()
    else:
        name = f"{type(node).__name__.upper()} in this place"
    return InvalidArgument(f"{name} is not supported: {_SUPPORTED}")
