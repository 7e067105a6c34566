"""What one version of a collection consists of, and how that is written as JSON."""

import dataclasses
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from certa_core.store import container
from certa_core.store.catalog import COLLECTIONS
from certa_core.store.container import StoredFile
from certa_core.store.log import Log
from certa_core.store.storage import Storage
from certa_model.indexes import Index, TextIndex, VectorIndex

_INDEX_TYPES: Mapping[str, type[Index]] = {"text": TextIndex, "vector": VectorIndex}


class Definition(NamedTuple):
    """The part of a collection that seldom changes, and so has a file of its own."""

    key: str
    schema: pa.Schema
    indexes: Mapping[str, Index]  # by column
    # By column. An index that is dropped and made again has a new id.
    index_ids: Mapping[str, str]


class EarlierFile(NamedTuple):
    """A rows file whose first batches a merge kept as they were."""

    name: str
    size: int
    checksums: StoredFile
    batch_count: int


class RowsEntry(NamedTuple):
    """A segment's rows."""

    id: str
    row_count: int
    # The bytes of the values, and of those in the largest column that is not of vectors.
    value_bytes: int
    text_bytes: int
    name: str
    size: int
    # Of the whole file if it is one block long. A longer one has a file of checksums.
    checksum: str | None
    checksums: StoredFile | None
    # These hold the rows that come before those of the segment's own file.
    earlier: tuple[EarlierFile, ...] = ()
    # What the file would hold, if the manifest holds it instead. The name is then empty.
    inline: bytes | None = None

    def files(self) -> Iterator[tuple[str, int]]:
        parts: list[EarlierFile | RowsEntry] = [] if self.inline else [*self.earlier, self]
        for part in parts:
            yield part.name, part.size
            if part.checksums is not None:
                yield part.checksums[:2]


class DeletionsEntry(NamedTuple):
    """A bitmap of the live rows at some time, and the few rows deleted since."""

    bitmap: StoredFile | None = None
    recent: tuple[int, ...] = ()


class SegmentEntry(NamedTuple):
    rows: RowsEntry
    # By index id. None where the build said that the rows are best searched without an index.
    indexes: Mapping[str, StoredFile | None]
    deletions: DeletionsEntry


class Manifest(NamedTuple):
    definition: StoredFile
    next_row_id: int
    segments: Sequence[SegmentEntry]

    def files(self) -> Iterator[tuple[str, int]]:
        """Yield the name and size of every file that this version needs."""
        yield self.definition[:2]
        for rows, indexes, deletions in self.segments:
            yield from rows.files()
            for file in (deletions.bitmap, *indexes.values()):
                if file is not None:
                    yield file[:2]


def collection_folder(collection_id: str) -> str:
    return f"{COLLECTIONS}/{collection_id}"


def data_folder(collection_id: str) -> str:
    return f"{COLLECTIONS}/{collection_id}/data"


def manifest_log(storage: Storage, collection_id: str) -> Log:
    return Log(storage, f"{collection_folder(collection_id)}/manifests", "manifest")


def encode_manifest(manifest: Manifest, renames: Mapping[str, str]) -> dict[str, Any]:
    def encode_file(file: Any) -> tuple[str, int, Any] | None:
        return file and (renames.get(file[0], file[0]).rpartition("/")[2], file[1], file[2])

    def encode_segment(entry: SegmentEntry) -> dict[str, Any]:
        rows, indexes, deletions = entry
        fields = {
            "id": rows.id,
            "row_count": rows.row_count,
            "value_bytes": rows.value_bytes,
            "text_bytes": rows.text_bytes,
            "rows": encode_file((rows.name, rows.size, rows.checksum)),
            "checksums": encode_file(rows.checksums),
            "indexes": {index_id: encode_file(file) for index_id, file in indexes.items()},
            "live": encode_file(deletions.bitmap),
            "deleted": deletions.recent,
        }
        if rows.earlier:
            fields["earlier"] = [
                (encode_file((name, size, None)), encode_file(checksums), batch_count)
                for name, size, checksums, batch_count in rows.earlier
            ]
        if rows.inline:
            fields["inline"] = b64encode(rows.inline).decode()
        return fields

    return {
        "definition": encode_file(manifest.definition),
        "next_row_id": manifest.next_row_id,
        "segments": list(map(encode_segment, manifest.segments)),
    }


def decode_manifest(meta: Mapping[str, Any], collection_id: str) -> Manifest:
    folder = data_folder(collection_id)

    def decode_file(fields: Sequence[Any]) -> StoredFile:
        # Only the last part counts, so that no manifest can name a file outside its collection.
        name = fields[0].rpartition("/")[2]
        return StoredFile(name and f"{folder}/{name}", fields[1], fields[2])

    def decode_segment(fields: Mapping[str, Any]) -> SegmentEntry:
        rows = RowsEntry(
            fields["id"],
            fields["row_count"],
            fields["value_bytes"],
            fields["text_bytes"],
            *decode_file(fields["rows"]),
            fields["checksums"] and decode_file(fields["checksums"]),
            tuple(
                EarlierFile(*decode_file(file)[:2], decode_file(checksums), batch_count)
                for file, checksums, batch_count in fields.get("earlier", ())
            ),
            b64decode(fields["inline"]) if "inline" in fields else None,
        )
        indexes = {key: file and decode_file(file) for key, file in fields["indexes"].items()}
        bitmap = fields["live"] and decode_file(fields["live"])
        return SegmentEntry(rows, indexes, DeletionsEntry(bitmap, tuple(fields["deleted"])))

    segments = list(map(decode_segment, meta["segments"]))
    return Manifest(decode_file(meta["definition"]), meta["next_row_id"], segments)


def encode_definition(definition: Definition) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    indexes = [
        {"id": definition.index_ids[column], **_encode_index(index)}
        for column, index in definition.indexes.items()
    ]
    schema = np.frombuffer(definition.schema.serialize(), np.uint8)
    return {"key": definition.key, "indexes": indexes}, {"schema": schema}


def read_definition(storage: Storage, file: StoredFile) -> Definition:
    content = container.map_verified(storage, file)
    meta, arrays = container.decode(storage, file.name, "definition", content)
    ids = {fields["column"]: fields.pop("id") for fields in meta["indexes"]}
    indexes = {fields["column"]: _decode_index(fields) for fields in meta["indexes"]}
    schema = pa.ipc.read_schema(pa.py_buffer(arrays["schema"].tobytes()))
    return Definition(meta["key"], schema, indexes, ids)


def as_stored(index: Index) -> Index:
    """Return the index as it will be read back: hashable, and of plain Python values."""
    return _decode_index(_encode_index(index))


def _encode_index(index: Index) -> dict[str, Any]:
    kind = next(name for name, type_ in _INDEX_TYPES.items() if isinstance(index, type_))
    fields = {field.name: getattr(index, field.name) for field in dataclasses.fields(index)}
    return {"kind": kind, **fields}


def _decode_index(fields: Mapping[str, Any]) -> Index:
    options = {name: _plain(value) for name, value in fields.items() if name != "kind"}
    return _INDEX_TYPES[fields["kind"]](**options)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if value is None or isinstance(value, str | bool):
        return value
    return int(value) if isinstance(value, Integral) else float(value)
