"""Nearest queries that give text in place of a vector."""

from collections.abc import Sequence
from dataclasses import replace

from certa_model.description import Description
from certa_model.errors import InvalidArgument, shown, unknown
from certa_model.indexes import VectorIndex
from certa_model.queries import Hybrid, Nearest, Query, check_query


def needs_embedding(query: object) -> bool:
    if type(query) is Nearest:
        return isinstance(query.vector, str)
    return (
        type(query) is Hybrid
        and isinstance(query.queries, list | tuple)
        and any(map(needs_embedding, query.queries))
    )


def embed_queries(queries: Sequence[Query], description: Description) -> list[Query]:
    return [_embedded(query, description) for query in queries]


def _embedded[Given: Query](query: Given, description: Description) -> Given:
    if needs_embedding(query):
        check_query(query)
    if isinstance(query, Hybrid) and needs_embedding(query):
        return replace(query, queries=[_embedded(leg, description) for leg in query.queries])
    if isinstance(query, Nearest) and isinstance(query.vector, str):
        model = _model_name(query.field, description)

        from certa_client.embedding.model import load_model

        return replace(query, vector=load_model(model).embed([query.vector], "query")[0])
    return query


def _model_name(column: str, description: Description) -> str:
    if column not in description.schema.names:
        raise InvalidArgument(unknown("column", column, description.schema.names))
    for index in (described.index for described in description.indexes):
        if isinstance(index, VectorIndex) and index.column == column and index.model is not None:
            return index.model
    raise InvalidArgument(
        f"the query vector must be numbers, not text: no index on {shown(column)} names a model"
    )
