"""The names and types that the columns of a load's files go by."""

from collections.abc import Sequence

import pyarrow as pa

from certa_model.errors import InvalidArgument, shown
from certa_model.indexes import Index, TextIndex, VectorIndex


class Expected:
    """What the collection's schema, key and indexes say of its columns."""

    def __init__(
        self, key: str | None, indexes: Sequence[Index], schema: pa.Schema | None = None
    ) -> None:
        self.types: dict[str, pa.DataType] = {field.name: field.type for field in schema or ()}
        self.vectors = [
            name for name, kind in self.types.items() if pa.types.is_fixed_size_list(kind)
        ]
        self.key = key
        self.text: set[str] = set()
        names = [*self.types, *([key] if isinstance(key, str) else [])]
        for index in indexes:
            names.append(index.column)
            if isinstance(index, TextIndex):
                self.text.add(index.column)
            elif isinstance(index, VectorIndex) and index.source is not None:
                names.append(index.source)
                self.text.add(index.source)
            elif index.column not in self.vectors:
                self.vectors.append(index.column)
        self._names = dict.fromkeys(names)

    @property
    def folded_names(self) -> set[str]:
        return set(map(folded, self._names))

    def spell(self, header: Sequence[str]) -> list[str]:
        """Respell the names that differ from a known one only in case or padding.

        The rest become known, so that later files follow the first.
        """
        by_folded = {folded(name): name for name in self._names}
        spelled: dict[str, None] = {}
        for given in header:
            known = given if given in self._names else by_folded.get(folded(given), given)
            name = given if known in header else known
            if name in spelled:
                raise InvalidArgument(f"two columns are named {shown(name)}; rename one")
            spelled[name] = None
        self._names.update(spelled)
        return list(spelled)

    def respell(self, rows: pa.RecordBatchReader) -> pa.RecordBatchReader:
        names = self.spell(rows.schema.names)
        if names == rows.schema.names:
            return rows
        schema = pa.schema(map(pa.Field.with_name, rows.schema, names, strict=True))
        return pa.RecordBatchReader.from_batches(
            schema, (batch.rename_columns(names) for batch in rows)
        )


def folded(name: str) -> str:
    return name.strip().casefold()


def merge_schemas(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Give each column of any schema a type that holds its values in all of them."""
    if len(schemas) == 1:
        return schemas[0]
    plain = [pa.schema(map(_decoded, schema)) for schema in schemas]
    merged = pa.unify_schemas(plain, promote_options="permissive")
    # Arrow joins int64 and uint64 as int64, but a column is uint64 for values that need it.
    unsigned = {field.name for schema in plain for field in schema if field.type == pa.uint64()}
    return pa.schema(
        field.with_type(pa.uint64())
        if field.name in unsigned and field.type == pa.int64()
        else field
        for field in merged
    )


def _decoded(field: pa.Field) -> pa.Field:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return pa.field(field.name, kind)


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Order and widen a batch's columns to fit `schema`, with nulls for those it lacks."""
    if batch.schema.equals(schema):
        return batch
    present = set(batch.schema.names)
    columns = [
        _cast(batch[field.name], field)
        if field.name in present
        else pa.nulls(len(batch), field.type)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _cast(values: pa.Array, field: pa.Field) -> pa.Array:
    try:
        return values.cast(field.type)
    except pa.ArrowException as error:
        raise InvalidArgument(
            f"the values of column {shown(field.name)} do not fit one type: {str(error)[:300]}"
        ) from None
