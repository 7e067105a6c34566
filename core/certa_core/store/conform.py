"""Checks incoming rows and brings them to the collection's types. Nothing later need doubt them."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from certa_core.snapshot import is_vector
from certa_core.store import schema as stored
from certa_core.store.keys import ROW_ID
from certa_core.store.kinds import check_column
from certa_core.store.manifest import Definition
from certa_core.store.vectors import vector_type
from certa_core.vector.lists import as_vectors
from certa_model import limits
from certa_model.call import Call
from certa_model.description import type_name
from certa_model.errors import FailedPrecondition, InvalidArgument, shown
from certa_model.indexes import VectorIndex

# Rows are checked in pieces of about this size, however the caller batched them.
_PIECE_BYTES = 16 << 20
_PIECE_ROWS = 1 << 16
# Smaller batches are joined first: each costs some calls, and new columns get a fairer sample.
_LEAST_PIECE_BYTES = 1 << 20


class Conformer:
    """Takes the rows of one write. `schema` grows to hold the columns that they add."""

    def __init__(self, definition: Definition, given: pa.Schema) -> None:
        self.schema = definition.schema
        self._definition = definition
        self._rows_seen = 0
        names = given.names
        if len(set(names)) < len(names):
            repeated = Counter(names).most_common(1)[0][0]
            raise InvalidArgument(f"there are two columns named {shown(repeated)}; rename one")
        self._given = given
        self.check_brings_vectors(definition)
        for field in given:
            if field.type.num_fields:
                stored.check_nesting(field.name, field.type)
        self.has_key = definition.key in names

    @property
    def definition(self) -> Definition:
        return self._definition._replace(schema=self.schema)

    def check_brings_vectors(self, definition: Definition) -> None:
        names = self._given.names
        for index in definition.indexes.values():
            if (
                isinstance(index, VectorIndex)
                and index.source in names
                and index.column not in names
            ):
                raise FailedPrecondition(
                    f"rows that set {shown(index.source)} must bring its vector in "
                    f"{shown(index.column)}, made by the model {shown(index.model)}"
                )

    def read(self, rows: pa.RecordBatchReader, call: Call) -> Iterator[pa.RecordBatch]:
        """Yield the rows in pieces of bounded size, without the columns that are still untyped."""
        for piece in _pieces(rows, call):
            yield from _bounded(self._conform(piece))
        if not self._rows_seen:
            for field in self._given:
                self._column_type(field.name, _plain(field.name, pa.nulls(0, field.type)))

    def _conform(self, piece: pa.RecordBatch) -> pa.RecordBatch:
        key = self._definition.key
        if not self.has_key and key != ROW_ID:
            raise InvalidArgument(f"the rows need the key column {shown(key)}")
        keys = (
            as_keys(key, piece.column(key), self.schema, self._rows_seen) if self.has_key else None
        )

        def name_row(row: int) -> str:
            if keys is None:
                return f"row {self._rows_seen + row} (counting from 0)"
            return f"row {shown(keys[row].as_py())}"

        columns = {} if keys is None else {key: keys}
        for name, given in zip(piece.schema.names, piece.columns, strict=True):
            if name == key:
                continue
            values = _plain(name, given)
            type_ = self._column_type(name, values)
            if stored.is_undecided(type_):
                continue
            if values.null_count == len(values):
                columns[name] = pa.nulls(len(values), type_)
            elif not stored.can_hold(type_, values.type):
                raise _misfit(name, type_, f"cannot take {type_name(values.type)}")
            elif is_vector(type_):
                columns[name] = as_vectors(name, values, type_, name_row)
            else:
                columns[name] = _cast(name, values, type_)
        self._rows_seen += len(piece)
        # Selecting no columns keeps the count of rows.
        return pa.RecordBatch.from_pydict(columns) if columns else piece.select([])

    def _column_type(self, name: str, values: pa.Array) -> pa.DataType:
        """Return a column's type, deciding it from `values` if it has none yet."""
        position = self.schema.get_field_index(name)
        if position >= 0 and not stored.is_undecided(type_ := self.schema.field(position).type):
            return type_
        if position < 0:
            self._check_spelling(name)
        index = self._definition.indexes.get(name)
        type_ = vector_type(values) if isinstance(index, VectorIndex) else None
        type_ = stored.settled_type(values.type) if type_ is None else type_
        stored.check_new_column(name, type_, len(self.schema) - (position >= 0))
        if index is not None:
            check_column(index, type_)
        field = pa.field(name, type_)
        self.schema = (
            self.schema.append(field) if position < 0 else self.schema.set(position, field)
        )
        return type_

    def _check_spelling(self, new: str) -> None:
        """Refuse a misspelt name, which would add a column and leave the one meant empty."""
        for name in self._definition.schema.names:
            if name.casefold() == new.strip().casefold() and name not in self._given.names:
                raise InvalidArgument(
                    f"the rows have a column {shown(new)}, which the collection spells "
                    f"{shown(name)}; rename it"
                )


def as_keys(name: str, given: pa.Array, schema: pa.Schema, first_row: int = 0) -> pa.Array:
    type_ = schema.field(name).type
    keys = _plain(name, given)
    if keys.null_count:
        row = first_row + pc.index(keys.is_null(), True).as_py()
        raise InvalidArgument(f"the key {shown(name)} is null in row {row} (counting from 0)")
    if len(keys) and not stored.can_hold(type_, keys.type):
        kind = "strings" if types.is_large_string(type_) else "integers"
        raise InvalidArgument(f"the key {shown(name)} holds {kind}, and cannot take {given.type}")
    return _cast(name, keys, type_) if len(keys) else pa.array([], type_)


def sought_keys(name: str, given: pa.Array, schema: pa.Schema) -> pa.Array:
    """Return keys to look up, less the integers that no row can have."""
    type_, keys = schema.field(name).type, _plain(name, given)
    are_integers = types.is_integer(keys.type) and types.is_integer(type_)
    if are_integers and types.is_uint64(keys.type) != types.is_uint64(type_):
        fit_both = pc.greater_equal(keys.cast(pa.int64(), safe=False), 0)
        keys = keys.filter(fit_both, null_selection_behavior="emit_null")
    return as_keys(name, keys, schema)


def _pieces(rows: pa.RecordBatchReader, call: Call) -> Iterator[pa.RecordBatch]:
    small: list[pa.RecordBatch] = []
    small_bytes = 0
    for batch in _batches(rows):
        call.check()
        size = batch.nbytes + sum(map(_decoded_bytes, batch.columns))
        if small and small_bytes + size > _PIECE_BYTES:
            yield _join(small)
            small, small_bytes = [], 0
        if size < _LEAST_PIECE_BYTES and not any(map(types.is_dictionary, batch.schema.types)):
            small.append(batch)
            small_bytes += size + len(batch)
            continue
        if small:
            yield _join(small)
            small, small_bytes = [], 0
        step = max(1, min(_PIECE_ROWS, _PIECE_BYTES * len(batch) // max(1, size)))
        for start in range(0, len(batch), step):
            call.check()
            yield batch.slice(start, step)
    if small:
        yield _join(small)


def _decoded_bytes(column: pa.Array) -> int:
    """Estimate what a column that stores each repeated value once will grow by."""
    if types.is_dictionary(column.type):
        values = column.dictionary
    elif types.is_run_end_encoded(column.type):
        values = column.values
    else:
        return 0
    return int(len(column) * values.nbytes // max(1, len(values)))


def _batches(rows: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Yield the batches that have rows. Kernels trust offsets and UTF-8, so both are checked."""
    schema = rows.schema
    try:
        for batch in rows:
            if batch.schema != schema:
                raise InvalidArgument("the batches of one stream must all have the same columns")
            for name, column in zip(schema.names, batch.columns, strict=True):
                _validate(name, column)
            if len(batch):
                yield batch
    except (pa.ArrowException, OSError) as error:
        raise InvalidArgument(f"the rows could not be read: {str(error)[:1000]}") from error


def _validate(name: str, column: pa.Array) -> None:
    try:
        column.validate(full=True)
    except pa.ArrowException as error:
        raise InvalidArgument(f"column {shown(name)} is malformed: {str(error)[:500]}") from None


def _join(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _bounded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Halve a piece whose rows are much larger than their batch's mean suggested."""
    size = batch.nbytes
    if len(batch) > 1 and size > 2 * _PIECE_BYTES:
        yield from _bounded(batch.slice(0, len(batch) // 2))
        yield from _bounded(batch.slice(len(batch) // 2))
    elif size > limits.MAX_ROW_BYTES:
        raise InvalidArgument(f"a row has {size:,} bytes; the limit is {limits.MAX_ROW_BYTES:,}")
    else:
        yield batch


def _plain(name: str, values: pa.Array) -> pa.Array:
    """Undo the encodings that leave the values as they are."""
    type_ = values.type
    if isinstance(type_, pa.BaseExtensionType):
        return _plain(name, values.storage)
    if types.is_dictionary(type_):
        return _plain(name, values.dictionary).take(values.indices)
    if types.is_run_end_encoded(type_):
        return _plain(name, pc.run_end_decode(values))
    if type_.num_fields and _needs_rebuilding(type_):
        values = _rebuilt(name, values)
    return _cast(name, values, stored.stored_type(values.type))


def _needs_rebuilding(type_: pa.DataType) -> bool:
    """Look for what Arrow's cast refuses, or, as with list views, turns into other values."""
    if isinstance(type_, pa.BaseExtensionType):
        return _needs_rebuilding(type_.storage_type)
    if types.is_dictionary(type_):
        return _needs_rebuilding(type_.value_type)
    return isinstance(type_, pa.ListViewType | pa.LargeListViewType | pa.RunEndEncodedType) or any(
        _needs_rebuilding(type_.field(number).type) for number in range(type_.num_fields)
    )


def _rebuilt(name: str, values: pa.Array) -> pa.Array:
    """Put a nested array together again from its plain parts."""
    type_, nulls = values.type, values.is_null()
    if types.is_struct(type_):
        parts = [_plain(name, part) for part in values.flatten()]
        return pa.StructArray.from_arrays(parts, type_.names, mask=nulls)
    if types.is_map(type_):
        keys, items = _plain(name, values.keys), _plain(name, values.items)
        offsets = values.offsets.to_numpy()
        return pa.MapArray.from_arrays(offsets, keys, items, mask=nulls)
    if not stored.is_list(type_):
        return values
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, _plain(name, values.flatten()), mask=nulls)


def _cast(name: str, values: pa.Array, type_: pa.DataType) -> pa.Array:
    """Convert values, refusing any that would change by more than a float's rounding."""
    if values.type == type_:
        return values
    # Arrow would judge these by their type's range, where through text it judges each value.
    by_value = types.is_integer(values.type) and types.is_decimal(type_)
    # And through text it finds the nearest float.
    by_value |= types.is_decimal(values.type) and types.is_floating(type_)
    try:
        converted = (values.cast(pa.large_string()) if by_value else values).cast(type_)
        is_faithful = _keeps_values(values, converted)
    except pa.ArrowException as error:
        raise _misfit(name, type_, f"a value does not fit it ({str(error)[:500]})") from None
    if not is_faithful:
        raise _misfit(name, type_, f"a value of type {type_name(values.type)} does not fit it")
    return converted


def _misfit(name: str, type_: pa.DataType, fault: str) -> InvalidArgument:
    # The user may never have written a string there.
    guessed = " (empty lists and null fields count as text)" * (
        types.is_nested(type_) and "string" in str(type_)
    )
    return InvalidArgument(
        f"column {shown(name)} holds {type_name(type_)}, and {fault}. A column keeps the type of "
        f"its first values{guessed}: write these to a new column, or create the collection with "
        "a schema or --type that holds both"
    )


def _keeps_values(before: pa.Array, after: pa.Array) -> bool:
    """Look for the losses that Arrow's safe cast allows: to infinity, and to fewer digits."""
    if stored.is_list(before.type):
        return _keeps_values(before.flatten(), after.flatten())
    if types.is_struct(before.type):
        parts = dict(zip(after.type.names, after.flatten(), strict=True))
        pairs = zip(before.type.names, before.flatten(), strict=True)
        return all(_keeps_values(part, parts[name]) for name, part in pairs)
    if before.type == after.type or not stored.is_number(before.type):
        return True
    if types.is_integer(before.type) and types.is_float16(after.type):
        return bool(after.cast(pa.float64()).equals(before.cast(pa.float64())))
    if types.is_decimal(before.type) and types.is_floating(after.type):
        return bool(after.cast(pa.string()).cast(before.type).equals(before))
    if types.is_floating(after.type):
        was, now = (pc.is_inf(array.cast(pa.float64(), safe=False)) for array in (before, after))
        return bool(was.equals(now))
    if types.is_floating(before.type) and types.is_decimal(after.type):
        return bool(after.cast(pa.string()).cast(before.type).equals(before))
    return True
