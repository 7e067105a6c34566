"""Files to load, and the options that settle what a file leaves open."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

type FilePath = str | os.PathLike[str]
type Format = Literal["parquet", "arrow", "csv", "tsv", "jsonl", "npy"]


@dataclass(frozen=True, slots=True)
class Files:
    """One or more files, or folders of them. Plain paths do as well when no option is needed."""

    paths: FilePath | Sequence[FilePath]
    _: KW_ONLY
    # By default the name's ending tells.
    format: Format | None = None
    # An Arrow type name for a column of a text file, such as {"zip": "string"}.
    types: Mapping[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    delimiter: str | None = None
    # Empty if fields are never quoted.
    quote: str = '"'
    # How many lines stand above the header.
    skip_rows: int | None = None
    decimal: Literal[".", ","] | None = None
    # As `datetime.strptime` takes it, for dates that are not in ISO 8601.
    date_format: str | None = None
