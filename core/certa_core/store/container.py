"""The layout of every file but the rows: a first line, a JSON header, then aligned arrays.

    certa <kind> <format version> <header bytes> <XXH3-64 of the header, in hex>\\n
    {"meta": {...}, "arrays": {"<name>": ["<NumPy type>", [<shape>], <offset>], ...}}
    <zeros up to a multiple of 64 bytes, from which the offsets count>
    <each array, at a multiple of 64 bytes>

The arrays are covered by the checksum of the whole file, which the manifest keeps.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from certa_core.store.storage import Storage, reporting_failures
from certa_model.errors import DataLoss, FailedPrecondition

FORMAT_VERSION = 1
# A cache line, and the widest vector load.
_ALIGNMENT = 64
_FIRST_LINE = re.compile(rb"certa ([a-z]+) (\d{1,9}) (\d{1,12}) ([0-9a-f]{16})\n")
_VERSION = re.compile(rb"certa [a-z]+ (\d{1,9})\b")
_LONGEST_FIRST_LINE = 80


class StoredFile(NamedTuple):
    name: str
    size: int
    checksum: str


def checksum(content: Any) -> str:
    return xxh3_64_hexdigest(content)


def damaged(storage: Storage, name: str, fault: str) -> DataLoss:
    with suppress(OSError):
        storage.distrust(name)
    return DataLoss(
        f"{storage.location}/{name} is damaged: {fault}; "
        "run `certa check`, then restore a backup or load the collection again"
    )


def map_file(storage: Storage, name: str, size: int) -> pa.Buffer:
    with reporting_failures(storage.location):
        try:
            content = storage.map(name)
        except FileNotFoundError:
            raise damaged(storage, name, "it is missing") from None
    if content.size != size:
        raise damaged(storage, name, f"it has {content.size:,} bytes instead of {size:,}")
    return content


def map_verified(storage: Storage, file: StoredFile) -> NDArray[np.uint8]:
    content = np.frombuffer(map_file(storage, file.name, file.size), np.uint8)
    if checksum(content) != file.checksum:
        raise damaged(storage, file.name, "its checksum does not match")
    return content


def check_version(storage: Storage, name: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise FailedPrecondition(
            f"{storage.location}/{name} has format version {version}, and this Certa reads up to "
            f"version {FORMAT_VERSION}; upgrade Certa"
        )


def encode(
    kind: str, meta: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> Iterator[bytes | memoryview]:
    """Yield a file's content in pieces, without copying contiguous arrays."""
    placed, offset = {}, 0
    for name, array in arrays.items():
        placed[name] = (dtype_to_descr(array.dtype), array.shape, offset)
        offset += _aligned(array.nbytes)
    header = json.dumps({"meta": meta, "arrays": placed}, separators=(",", ":")).encode()
    piece: bytes | memoryview = (
        f"certa {kind} {FORMAT_VERSION} {len(header)} {checksum(header)}\n".encode() + header
    )
    yield piece
    for array in arrays.values():
        yield bytes(-len(piece) % _ALIGNMENT)
        piece = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        yield piece


def decode(
    storage: Storage, name: str, kind: str, content: NDArray[np.uint8]
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return a file's meta, and its arrays as views of `content`."""
    start = content[:_LONGEST_FIRST_LINE].tobytes()
    if version := _VERSION.match(start):
        check_version(storage, name, int(version[1]))
    line = _FIRST_LINE.match(start)
    if line is None or (line[1].decode(), int(line[2])) != (kind, FORMAT_VERSION):
        raise damaged(storage, name, f"it does not begin as a Certa {kind} file does")
    header_end = line.end() + int(line[3])
    header = content[line.end() : header_end].tobytes()
    if len(content) < header_end or checksum(header) != line[4].decode():
        raise damaged(storage, name, "its checksum does not match")
    fields = json.loads(header)
    body, arrays = content[_aligned(header_end) :], {}
    for array_name, (description, shape, offset) in fields["arrays"].items():
        dtype = descr_to_dtype(description)
        size = math.prod(shape) * dtype.itemsize
        arrays[array_name] = body[offset : offset + size].view(dtype).reshape(shape)
    return fields["meta"], arrays


def join_aligned(pieces: Iterator[bytes | memoryview]) -> NDArray[np.uint8]:
    """Lay a file out in memory as if it were mapped, so that kernels see the same array types."""
    joined = np.frombuffer(b"".join(pieces), np.uint8)
    content = np.frombuffer(pa.allocate_buffer(len(joined)), np.uint8)
    content[:] = joined
    content.flags.writeable = False
    return content


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
