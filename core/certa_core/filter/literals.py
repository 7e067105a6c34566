"""Lifts the values out of a filter, so that filters of one shape are parsed only once.

Parsing takes longer than a whole search. Most new filters are old ones with other values.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from itertools import accumulate
from typing import Any, NamedTuple

from certa_model.errors import InvalidArgument

_LITERAL = r"'(?:[^']|'')*+'|(?<![\w.])-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?+(?![\w.])"
_ONE_LITERAL = re.compile(_LITERAL)
# Quoted names and comments are matched so that nothing inside them is taken for a value. A whole
# list of values is one token, so that IN lists of any length have one shape.
_TOKEN = re.compile(
    rf"""(?=["`/'.0-9-])("(?:[^"]|"")*+"|`(?:[^`]|``)*+`|--[^\n]*|/\*.*?(?:\*/|\Z)"""
    rf"|(?<=[(\[])(?:{_LITERAL})(?:\s*+,\s*+(?:{_LITERAL}))++(?=\s*[)\]])|{_LITERAL})",
    re.DOTALL,
)
_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")


class Lifted(NamedTuple):
    # The filter with its i-th value replaced by the string `'i'`.
    shape: str
    # Where each value stands in the filter, and how to read them.
    places: list[slice]
    read: Callable[[str], Any]
    # Whether those hold all of its digits. Every filter of its `stencil` then lifts alike.
    fits_stencil: bool


def stencil(sql: str) -> bytes:
    """Return what is the same for filters that differ only in some digits."""
    return sql.encode().translate(_TO_ZEROS)


def lift_literals(sql: str) -> Lifted:
    parts = _TOKEN.split(sql)
    ends, places = list(accumulate(map(len, parts))), list[slice]()
    for at in range(1, len(parts), 2):
        token = parts[at]
        if token[0] == "`":
            parts[at] = '"' + token[1:-1].replace("``", "`").replace('"', '""') + '"'
        elif token[0] == "/" and (len(token) < 4 or not token.endswith("*/")):
            raise InvalidArgument("the filter has a comment that never ends")
        elif token[0] == "/" or token[:2] == "--":
            parts[at] = " "
        elif token[0] != '"':
            # Spaced, or two values side by side would read as one string with a quote in it.
            parts[at] = f" '{len(places)}' "
            places.append(slice(ends[at - 1], ends[at]))
    tokens = [sql[place] for place in places]
    read = int if all(map(_is_integer, tokens)) else _token_value
    fits = stencil(sql).count(b"0") == stencil("".join(tokens)).count(b"0")
    return Lifted("".join(parts), places, read, fits)


def _is_integer(literal: str) -> bool:
    return len(literal) < 20 and literal.lstrip("-").isdigit()


def _token_value(token: str) -> Any:
    run = _ONE_LITERAL.findall(token) if "," in token else (token,)
    return _value(run[0]) if len(run) == 1 else list(map(_value, run))


def _value(literal: str) -> Any:
    if literal[0] == "'":
        return literal[1:-1].replace("''", "'")
    if _is_integer(literal):
        return int(literal)
    return float(literal) if "e" in literal.lower() else Decimal(literal)
