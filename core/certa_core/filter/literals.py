"""Lifts the values out of a filter, so that filters of one shape are parsed only once.

Parsing takes longer than a whole search. Most new filters are old ones with other values.
"""

import re
from decimal import Decimal
from typing import Any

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
# Parts a filter at its digits, far sooner than `lift_literals` can. Where those are all of its
# values, they are also the values of every filter that has the same text between them.
split_at_digits = re.compile("([0-9][0-9]{0,17})").split


def lift_literals(sql: str) -> tuple[str, list[Any]]:
    """Return `sql` with its i-th value replaced by the string `'i'`, and the values."""
    parts = _TOKEN.split(sql)
    values: list[Any] = []
    for at in range(1, len(parts), 2):
        token = parts[at]
        if token[0] == "`":
            parts[at] = '"' + token[1:-1].replace("``", "`").replace('"', '""') + '"'
        elif token[0] == "/" and (len(token) < 4 or not token.endswith("*/")):
            raise InvalidArgument("the filter has a comment that never ends")
        elif token[0] == "/" or token[:2] == "--":
            parts[at] = " "
        elif token[0] != '"':
            parts[at] = f"'{len(values)}'"
            run = _ONE_LITERAL.findall(token) if "," in token else (token,)
            values.append(_value(run[0]) if len(run) == 1 else list(map(_value, run)))
    return "".join(parts), values


def _value(literal: str) -> Any:
    if literal[0] == "'":
        return literal[1:-1].replace("''", "'")
    if len(literal) < 20 and literal.lstrip("-").isdigit():
        return int(literal)
    return float(literal) if "e" in literal.lower() else Decimal(literal)
