"""Everything about a search but its query."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from certa_model import limits
from certa_model.checks import check_choice, check_integer, check_list, check_text
from certa_model.errors import InvalidArgument, shown

_PARAMETER_TYPES = (bool, int, float, bytes, datetime.date)
_SHORT_NAMES = 1_000

NOT_A_CURSOR = "`after` is not a cursor, or is damaged; pass a page's cursor unchanged"


@dataclass(slots=True)
class Filter:
    """A SQL predicate. Each `:name` in it stands for `params[name]`, which is never parsed.

    A value is None, a bool, int, float, str, bytes, Decimal, date or datetime, or a list of them.
    """

    sql: str
    params: Mapping[str, object] | None = None


@dataclass(slots=True)
class SearchOptions:
    """Shared by every query of a batch."""

    k: int = 10
    where: Filter | None = None
    # None selects every column but vectors.
    select: Sequence[str] | None = None
    # The cursor of the page before.
    after: str | None = None
    # How many neighbours a Nearest ranks, or how many hits of each leg a Hybrid fuses.
    depth: int | None = None
    # Text columns in which to locate each hit's matching words.
    highlight: Sequence[str] = ()
    # Columns whose `facet_size` most frequent values are counted over all matches.
    facets: Sequence[str] = ()
    facet_size: int = 10
    # Whether to count all matches.
    total: bool = False
    # A column that orders the hits in place of the score.
    sort: str | None = None
    descending: bool = False
    # Keeps only the best `group_size` hits for each value of this column.
    group_by: str | None = None
    group_size: int = 1
    explain: bool = False


def check_options(options: SearchOptions) -> None:
    """Refuse malformed options. The engine checks the columns that they name, and the SQL."""
    check_integer("k", options.k, 1, limits.MAX_K)
    if options.where is not None:
        check_filter(options.where)
    if options.select is not None:
        check_columns("select", options.select)
    if options.after is not None and not isinstance(options.after, str):
        raise InvalidArgument(NOT_A_CURSOR)
    if options.depth is not None:
        check_integer("depth", options.depth, 1, limits.MAX_K)
    # Most options are left alone, and a search takes only a few times as long as checking them all.
    if options.highlight != ():
        check_columns("highlight", options.highlight)
    if options.facets != ():
        check_columns("facets", options.facets)
    if options.facet_size != 10:
        check_integer("facet_size", options.facet_size, 1, limits.MAX_FACET_SIZE)
    if options.group_size != 1:
        check_integer("group_size", options.group_size, 1, limits.MAX_K)
    if options.sort is not None:
        check_text("sort", options.sort)
    elif options.descending:
        raise InvalidArgument("descending needs a column to sort by; give sort=")
    if options.group_by is not None:
        check_text("group_by", options.group_by)
    if not (type(options.total) is type(options.descending) is type(options.explain) is bool):
        for name in ("total", "descending", "explain"):
            check_choice(name, getattr(options, name), (False, True))


def check_columns(name: str, columns: Sequence[str]) -> None:
    # Checking each name would take a fifth as long as a search.
    try:
        if type(columns) is list and len(columns) <= limits.MAX_NAMED_COLUMNS:
            joined = "".join(columns)
            if joined.isascii() and len(joined) <= _SHORT_NAMES:
                return
    except TypeError:
        pass
    check_list(name, columns, limits.MAX_NAMED_COLUMNS)
    for column in columns:
        check_text(f"a column in {name}", column)


def check_filter(where: Filter) -> dict[str, Any]:
    """Refuse a malformed filter, and return its parameters as plain Python values."""
    if not isinstance(where, Filter):
        raise InvalidArgument(f"where must be a SQL predicate, not {shown(where)}")
    sql = where.sql
    if not (type(sql) is str and sql.isascii() and len(sql) <= limits.MAX_FILTER_CHARACTERS):
        check_text("the filter", sql, limits.MAX_FILTER_CHARACTERS)
    if where.params is None:
        return {}
    if not isinstance(where.params, Mapping):
        raise InvalidArgument(f"params must map names to values, not {shown(where.params)}")
    plain = {}
    for name, value in where.params.items():
        check_text("a parameter's name", name)
        if isinstance(value, np.ndarray):
            value = list(value) if value.ndim else value[()]
        if isinstance(value, (list, tuple)):
            check_list(f"parameter {shown(name)}", value, limits.MAX_FILTER_VALUES)
            plain[name] = [_parameter(name, item) for item in value]
        else:
            plain[name] = _parameter(name, value)
    return plain


def _parameter(name: str, value: object) -> Any:
    if type(value) is float or (type(value) is int and value.bit_length() <= 64):
        return value
    if isinstance(value, np.generic):
        value = str(value) if isinstance(value, np.datetime64) else value.item()
    elif getattr(value, "nanosecond", 0):
        # Only text keeps them everywhere: `datetime` compares and hashes by the microsecond.
        value = value.isoformat()  # type: ignore[attr-defined]
    if isinstance(value, str):
        check_text(f"parameter {shown(name)}", value, limits.MAX_FILTER_CHARACTERS)
    elif isinstance(value, Decimal):
        return float("nan") if value.is_nan() else value
    elif isinstance(value, int) and value.bit_length() > 64:
        return Decimal(value)
    elif not (value is None or isinstance(value, _PARAMETER_TYPES)):
        raise InvalidArgument(
            f"parameter {shown(name)} must be None, a bool, number, string, bytes, date or "
            f"datetime, or a list of them, not {shown(value)}"
        )
    return value
