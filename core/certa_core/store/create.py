"""Preparing the first version of a collection."""

from collections.abc import Sequence

import pyarrow as pa

from certa_core.store.conform import Conformer
from certa_core.store.draft import Draft
from certa_core.store.indexing import with_index
from certa_core.store.keys import ROW_ID
from certa_core.store.kinds import check_column
from certa_core.store.load import stage_stream
from certa_core.store.manifest import Definition
from certa_core.store.schema import check_new_column, key_type
from certa_core.store.storage import new_id
from certa_core.store.workspace import Workspace
from certa_core.store.writer import upsert_all
from certa_model import limits
from certa_model.checks import check_list, check_text
from certa_model.errors import InvalidArgument, shown, unknown
from certa_model.indexes import Index, check_index


def first_draft(
    workspace: Workspace, rows: pa.RecordBatchReader, key: str | None, indexes: Sequence[Index]
) -> tuple[Draft, int]:
    """Write and index the rows. Return the draft that holds them, and their number."""
    definition = _first_definition(rows.schema, ROW_ID if key is None else key, indexes)
    conformer = Conformer(definition, rows.schema)
    draft = Draft(workspace, definition, None)
    batches = conformer.read(rows, workspace.call)
    members = stage_stream(workspace, batches, conformer, (), draft.take_row_ids)
    draft.admit(conformer)
    return draft, upsert_all(draft, members)


def _first_definition(given: pa.Schema, key: str, indexes: Sequence[Index]) -> Definition:
    """Define the columns in their order. All but the key get their types from the rows."""
    check_text("key", key)
    check_list("indexes", indexes, limits.MAX_COLUMNS)
    if key != ROW_ID and key not in given.names:
        raise InvalidArgument(unknown("key column", key, given.names))
    columns = {} if key in given.names else {ROW_ID: pa.int64()}
    for field in given:
        if field.name == key == ROW_ID:
            columns[key] = pa.int64()
        else:
            check_new_column(field.name, pa.null(), len(columns))
            columns[field.name] = key_type(key, field.type) if field.name == key else pa.null()
    definition = Definition(key, pa.schema(columns), {}, {})
    for index in indexes:
        check_index(index)
        if index.column not in columns:
            raise InvalidArgument(unknown("column", index.column, columns))
        if index.column in definition.indexes:
            raise InvalidArgument(f"column {shown(index.column)} can have only one index")
        check_column(index, columns[index.column])
        definition = with_index(definition, index, new_id())
    return definition
