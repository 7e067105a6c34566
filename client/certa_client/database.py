"""Connecting, and the calls that concern whole collections."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from certa_client.calls import OnProgress, start_call
from certa_client.collection import Collection
from certa_model.errors import InvalidArgument, shown
from certa_model.indexes import Index, check_index
from certa_model.service import Service
from certa_model.sizes import parse_size

if TYPE_CHECKING:
    from certa_client.loading import Data

DEFAULT_TARGET = "grpc://127.0.0.1:50051"


def connect(target: str | os.PathLike[str] = DEFAULT_TARGET, **options: Any) -> Database:
    """Connect to a server at `grpc://host:port` or `grpcs://host:port`, or open a folder.

    A folder runs the same service in this process, and is made if it is missing. Its options
    include `cache_size` (bytes, or text such as "512MiB") and `background_merges`. Those of
    a server include `api_key`, `ca_file`, `cert_file` and `key_file`.
    """
    if not isinstance(target, str | os.PathLike) or not target:
        raise InvalidArgument(f"expected a grpc:// address or a folder, not {shown(target)}")
    location = os.fspath(target)
    if is_address(location):
        from certa_client.remote import RemoteService

        return Database(RemoteService(location, **options))

    if location.rpartition(":")[2].isdecimal() and not os.path.exists(location):
        raise InvalidArgument(
            f"write a server's address as grpc://host:port, not {shown(location)}"
        )

    from certa_server.embedded import open_service

    if "cache_size" in options:
        options["cache_bytes"] = parse_size(options.pop("cache_size"))
    return Database(open_service(os.path.expanduser(location), **options))


def is_address(target: str) -> bool:
    return target.startswith(("grpc://", "grpcs://"))


class Database:
    """A set of collections. Threads can share one."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def create_collection(
        self,
        name: str,
        data: Data,
        key: str | None = None,
        indexes: Iterable[Index] | None = (),
        *,
        timeout: float | None = None,
        progress: OnProgress | None = None,
    ) -> Collection:
        """Create a collection from rows or from a bare schema, all or nothing.

        `key` names an integer or string column. Without it, rows are numbered in `_row_id`.
        """
        from certa_client.embedding.rows import check_sources, embed_rows
        from certa_client.loading import Expected, open_rows

        call = start_call(timeout, progress)
        definitions = _as_indexes(indexes)
        with open_rows(data, Expected(key, definitions), call) as given:
            check_sources(given.schema, definitions)
            rows = embed_rows(given, definitions, call)
            self._service.create_collection(name, rows, key, definitions, call)
        return Collection(self._service, name)

    def collection(self, name: str, *, timeout: float | None = None) -> Collection:
        """Return the collection with this name or alias, or raise NotFound."""
        collection = Collection(self._service, name)
        collection.count(timeout=timeout)
        return collection

    def list_collections(self, *, timeout: float | None = None) -> list[str]:
        return self._service.list_collections(start_call(timeout))

    def drop_collection(self, name: str, *, timeout: float | None = None) -> None:
        self._service.drop_collection(name, start_call(timeout))

    def set_alias(self, alias: str, collection: str, *, timeout: float | None = None) -> None:
        """Point `alias` at a collection. Every call sees either the old target or the new."""
        self._service.set_alias(alias, collection, start_call(timeout))

    def drop_alias(self, alias: str, *, timeout: float | None = None) -> None:
        self._service.set_alias(alias, None, start_call(timeout))

    def list_aliases(self, *, timeout: float | None = None) -> dict[str, str]:
        """Return the collection that each alias points at."""
        return dict(self._service.list_aliases(start_call(timeout)))

    def close(self) -> None:
        self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _as_indexes(indexes: Iterable[Index] | None) -> list[Index]:
    if indexes is None:
        return []
    definitions = list(indexes) if isinstance(indexes, Iterable) else [indexes]
    for index in definitions:
        check_index(index)
    return definitions
