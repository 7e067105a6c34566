"""Which type a column is stored as, and which other types may be written to it."""

import pyarrow as pa
from pyarrow import types

from certa_core.snapshot import is_vector
from certa_core.store.keys import ROW_ID
from certa_model import limits
from certa_model.checks import check_text
from certa_model.errors import InvalidArgument, shown

_RESERVED_NAMES = ("_score", "_distance", ROW_ID)
# Arrow's files stop at 64 levels.
_MOST_NESTING = 60


def is_list(type_: pa.DataType) -> bool:
    return isinstance(
        type_,
        pa.ListType
        | pa.LargeListType
        | pa.FixedSizeListType
        | pa.ListViewType
        | pa.LargeListViewType,
    ) and not types.is_map(type_)


def is_number(type_: pa.DataType) -> bool:
    return bool(types.is_integer(type_) or types.is_floating(type_) or types.is_decimal(type_))


def stored_type(type_: pa.DataType) -> pa.DataType:
    """Return the one type that stands for all the ways in which Arrow can hold such values."""
    if isinstance(type_, pa.BaseExtensionType):
        return stored_type(type_.storage_type)
    if types.is_dictionary(type_) or types.is_run_end_encoded(type_):
        return stored_type(type_.value_type)
    if types.is_string(type_) or types.is_string_view(type_):
        return pa.large_string()
    if types.is_binary(type_) or types.is_binary_view(type_):
        return pa.large_binary()
    if types.is_fixed_size_list(type_) and is_number(type_.value_type) and type_.list_size:
        return pa.list_(type_.value_type, type_.list_size)
    if is_list(type_):
        return pa.large_list(stored_type(type_.value_type))
    if types.is_struct(type_):
        return pa.struct([(field.name, stored_type(field.type)) for field in type_])
    if types.is_map(type_):
        return pa.map_(stored_type(type_.key_type), stored_type(type_.item_type))
    return type_


def key_type(name: str, type_: pa.DataType) -> pa.DataType:
    """Return the stored type of a key. Narrow integers are widened, so keys never run out."""
    type_ = stored_type(type_)
    if types.is_integer(type_):
        return type_ if types.is_uint64(type_) else pa.int64()
    if types.is_large_string(type_):
        return type_
    raise InvalidArgument(f"the key {shown(name)} must hold integers or strings, not {type_}")


def is_undecided(type_: pa.DataType) -> bool:
    """Say whether a column has held only nulls, which no segment stores, and can take any type."""
    return bool(types.is_null(type_))


def settled_type(type_: pa.DataType) -> pa.DataType:
    """Take nested values of no type, such as the elements of empty lists, to be strings."""
    if types.is_large_list(type_):
        return pa.large_list(_or_text(type_.value_type))
    if types.is_struct(type_):
        return pa.struct([(field.name, _or_text(field.type)) for field in type_])
    return type_


def can_hold(column: pa.DataType, given: pa.DataType) -> bool:
    """Say whether values of one stored type mean the same in another, provided that they fit."""
    if column == given or types.is_null(given):
        return True
    if is_list(column) and is_list(given):
        return can_hold(column.value_type, given.value_type)
    if types.is_struct(column) and types.is_struct(given):
        fields = {field.name: field.type for field in column}
        return all(f.name in fields and can_hold(fields[f.name], f.type) for f in given)
    if types.is_large_string(given):
        # JSON and CSV have no other way to write these.
        return bool(types.is_timestamp(column) or types.is_date(column) or types.is_decimal(column))
    if types.is_timestamp(column) and types.is_timestamp(given):
        return (column.tz is None) == (given.tz is None)
    families = (is_number, types.is_date, types.is_time, types.is_duration, _is_bytes)
    return any(family(column) and family(given) for family in families)


def check_new_column(name: str, type_: pa.DataType, column_count: int) -> None:
    check_text("a column's name", name)
    if not name:
        raise InvalidArgument("a column has no name; name it or leave it out")
    if name in _RESERVED_NAMES:
        raise InvalidArgument(f"the column name {shown(name)} is reserved; rename or leave it out")
    if column_count >= limits.MAX_COLUMNS:
        raise InvalidArgument(f"a collection can have at most {limits.MAX_COLUMNS:,} columns")
    if _has_union(type_):
        raise InvalidArgument(f"column {shown(name)} has a union type; give it a single type")
    if is_vector(type_) and type_.list_size > limits.MAX_DIMENSIONS:
        raise InvalidArgument(
            f"the vectors in {shown(name)} have {type_.list_size:,} dimensions; "
            f"the limit is {limits.MAX_DIMENSIONS:,}"
        )


def check_nesting(name: str, type_: pa.DataType, depth: int = 0) -> None:
    if depth > _MOST_NESTING:
        raise InvalidArgument(f"column {shown(name)} nests more than {_MOST_NESTING} levels deep")
    if types.is_struct(type_) and len(set(type_.names)) < type_.num_fields:
        raise InvalidArgument(f"column {shown(name)} has two fields of one name; rename one")
    for number in range(type_.num_fields):
        check_nesting(name, type_.field(number).type, depth + 1)


def join_schemas(current: pa.Schema, written: pa.Schema) -> pa.Schema:
    """Add a write's columns to the schema, which other writes may have added to meanwhile."""
    if current is written or current == written:
        return current
    columns = dict(zip(current.names, current.types, strict=True))
    for name, type_ in zip(written.names, written.types, strict=True):
        if name not in columns or is_undecided(columns[name]):
            columns[name] = type_
        elif type_ != columns[name] and not is_undecided(type_):
            raise InvalidArgument(
                f"column {shown(name)} is {type_} in these rows, but another write has just "
                f"made it {columns[name]}; write the rows again"
            )
    joined = pa.schema(columns)
    return current if joined == current else joined


def _or_text(type_: pa.DataType) -> pa.DataType:
    return pa.large_string() if types.is_null(type_) else settled_type(type_)


def _is_bytes(type_: pa.DataType) -> bool:
    return bool(types.is_large_binary(type_) or types.is_fixed_size_binary(type_))


def _has_union(type_: pa.DataType) -> bool:
    children = (type_.field(number).type for number in range(type_.num_fields))
    return types.is_union(type_) or any(map(_has_union, children))
