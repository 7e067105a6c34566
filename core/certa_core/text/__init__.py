"""Full-text search. The package itself is the `IndexKind` of text indexes."""

import pyarrow as pa

from certa_core.native.compiler import load_kernels
from certa_core.text.analysis.analyzer import analyzer_for
from certa_core.text.analysis.characters import character_classes
from certa_core.text.index.build import build, is_current
from certa_core.text.opened import OpenedText
from certa_core.text.search import match_text, search_text
from certa_model.errors import InvalidArgument, shown
from certa_model.indexes import TextIndex

__all__ = [
    "build",
    "check_column",
    "is_current",
    "match_text",
    "open_index",
    "search_text",
    "warm_up",
]

open_index = OpenedText


def check_column(index: TextIndex, column_type: pa.DataType) -> None:
    analyzer_for(index)
    item = column_type.value_type if pa.types.is_large_list(column_type) else column_type
    if item not in (pa.large_string(), pa.null()):
        raise InvalidArgument(
            f"a text index needs strings or lists of strings, but column {shown(index.column)} "
            f"holds {column_type}"
        )


def warm_up() -> None:
    character_classes()
    load_kernels()
