"""What the files of one load share."""

import lzma
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import TextIOWrapper
from itertools import count
from pathlib import Path
from typing import BinaryIO, Protocol, cast

import pyarrow as pa

from certa_client.files import Files
from certa_client.loading.cells import TextColumn
from certa_client.loading.columns import Expected
from certa_model.call import Call
from certa_model.errors import InvalidArgument, shown

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
# Large enough to make per-batch costs vanish, and small beside any machine's memory.
BATCH_BYTES = 8 << 20


class TableFile(Protocol):
    """A file of rows. Making one reads as much as it takes to check it and learn its types."""

    path: Path
    row_count: int

    def schema(self) -> pa.Schema:
        """Final once every file of the load has been opened."""

    def batches(self) -> Iterator[pa.RecordBatch]: ...


@dataclass
class Load:
    files: Files
    expected: Expected
    scratch: Path
    call: Call
    _columns: dict[str, TextColumn] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=count)

    def scratch_file(self) -> Path:
        return self.scratch / str(next(self._numbers))

    def stated_type(self, name: str) -> pa.DataType | None:
        """Return the type that the caller or the collection gives a column, if either does."""
        for column, alias in self.files.types.items():
            if column.casefold() == name.casefold():
                try:
                    return pa.type_for_alias(alias)
                except ValueError:
                    raise InvalidArgument(
                        f"unknown type {shown(alias)}; use string, int64, uint64, float64, bool, "
                        "date32 or timestamp[us]"
                    ) from None
        kind = self.expected.types.get(name)
        return None if kind is None or pa.types.is_null(kind) else kind

    def text_column(self, name: str, types: tuple[pa.DataType, ...]) -> TextColumn:
        """Return the column that every text file shares, which may be any of `types`."""
        if name not in self._columns:
            if (stated := self.stated_type(name)) is not None:
                types = (stated,)
            elif name in self.expected.text:
                types = (pa.string(),)
            elif name == self.expected.key:
                types = (*filter(pa.types.is_integer, types), pa.string())
            self._columns[name] = TextColumn(name, types, self.files)
        return self._columns[name]

    def open_text(self, path: Path) -> TextIOWrapper:
        encoding = self.files.encoding
        return TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf-8" else encoding)


def open_bytes(path: Path) -> BinaryIO:
    compression = COMPRESSIONS.get(path.suffix.lower())
    if compression == "xz":
        return cast(BinaryIO, lzma.open(path))
    raw = path.open("rb")
    return (
        raw if compression is None else cast(BinaryIO, pa.CompressedInputStream(raw, compression))
    )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever stops a file from being read into an error that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise InvalidArgument(
            f"{path} is not in the expected encoding ({str(error)[:200]}); save it as UTF-8, or "
            "pass --encoding, such as cp1252 or utf-16"
        ) from None
    except (OSError, EOFError, ValueError, pa.ArrowException, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or str(error)[:500]
        raise InvalidArgument(f"cannot read {path}: {reason}") from None
    except InvalidArgument as error:
        if str(error).startswith(str(path)):
            raise
        raise InvalidArgument(f"{path}: {error}") from None
