"""What the files of one load share."""

import lzma
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, BinaryIO, Protocol, cast

import pyarrow as pa

from certa_client.files import Files
from certa_client.loading.cells import CELL_TYPES, JSON_STRING_TYPES, TextColumn, asked_type
from certa_client.loading.columns import Expected
from certa_model.call import Call
from certa_model.errors import InvalidArgument, shown

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
# Large enough to make per-batch costs vanish, and small beside any machine's memory.
BATCH_BYTES = 8 << 20
_KEY_TYPES = (pa.int64(), pa.uint64(), pa.string())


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
    # Holds what lasts as long as the load.
    resources: ExitStack
    call: Call
    _columns: dict[str, TextColumn] = field(default_factory=dict)

    @cached_property
    def spool_file(self) -> IO[bytes]:
        """It has no name, so not even a killed process leaves it behind."""
        return self.resources.enter_context(TemporaryFile())

    def stated_type(self, name: str) -> pa.DataType | None:
        """Return the type that the caller or the collection gives a column, if either does."""
        if (alias := asked_type(self.files, name)) is not None:
            try:
                return pa.type_for_alias(alias)
            except ValueError:
                raise InvalidArgument(
                    f"unknown type {shown(alias)}; use string, int64, uint64, float64, bool, "
                    "date32 or timestamp[us]"
                ) from None
        kind = self.expected.types.get(name)
        return None if kind is None or pa.types.is_null(kind) else kind

    def text_column(self, name: str, is_json: bool) -> TextColumn:
        """Return the column that every text file shares."""
        if name not in self._columns:
            types = JSON_STRING_TYPES if is_json else CELL_TYPES
            if (stated := self.stated_type(name)) is not None:
                types = (stated,)
            elif name in self.expected.text:
                types = (pa.string(),)
            elif name == self.expected.key:
                types = tuple(kind for kind in types if kind in _KEY_TYPES)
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
