"""Who may call: TLS, and API keys with what each allows."""

import hashlib
import re
import ssl
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from certa_model.errors import InvalidArgument, PermissionDenied, Unauthenticated, shown
from certa_server.settings import Settings

# Long enough not to be guessed, and made of what an HTTP header can carry.
_SOUND_KEY = re.compile(r"[!-~]{16,512}")


class Grant(NamedTuple):
    """What a caller may do. `collections` holds names as requests give them; None allows all."""

    may_write: bool
    collections: frozenset[str] | None

    def covers(self, name: str) -> bool:
        return self.collections is None or name in self.collections

    def require(self, name: str) -> None:
        if not self.covers(name):
            raise PermissionDenied(f"the API key does not cover the collection {shown(name)}")


EVERYTHING = Grant(may_write=True, collections=None)


class Keyring:
    """The API keys in a TOML file. No message of this class repeats a key."""

    def __init__(self, path: Path) -> None:
        try:
            entries = tomllib.loads(path.read_text("utf-8-sig")).get("keys")
        except (OSError, ValueError) as error:
            raise InvalidArgument(f"cannot read the API keys in {path}: {error}") from None
        if not isinstance(entries, list) or not entries:
            raise InvalidArgument(f"{path} has no [[keys]] table")
        # Looked up by digest, so the time that a lookup takes says nothing about any key.
        self._grants: dict[bytes, Grant] = {}
        for number, entry in enumerate(entries, 1):
            if fault := _fault(entry) or (_digest(entry["key"]) in self._grants and "is a repeat"):
                raise InvalidArgument(f"key {number} in {path} {fault}")
            names = entry.get("collections")
            self._grants[_digest(entry["key"])] = Grant(
                entry["access"] == "read-write", None if names is None else frozenset(names)
            )

    def grant(self, metadata: Iterable[Any]) -> Grant:
        for name, value in metadata:
            if name == "authorization":
                scheme, _, key = value.partition(" ")
                if scheme.lower() == "bearer" and (grant := self._grants.get(_digest(key))):
                    return grant
                raise Unauthenticated("the API key is not one that this server knows")
        raise Unauthenticated(
            "this server needs an API key: pass api_key=, or send `authorization: Bearer KEY`"
        )


def tls_credentials(settings: Settings) -> grpc.ServerCredentials | None:
    certificate, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if certificate is None or key is None:
        return None
    try:
        # gRPC reports a bad file only as a failure to bind, so let `ssl` name the cause first.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key, password="")
        if client_ca:
            context.load_verify_locations(client_ca)
    except OSError as error:
        files = ", ".join(str(path) for path in (certificate, key, client_ca) if path)
        raise InvalidArgument(
            f"cannot use {files} as PEM certificates and their unencrypted key: {error}"
        ) from None
    return grpc.ssl_server_credentials(
        [(key.read_bytes(), certificate.read_bytes())],
        root_certificates=client_ca.read_bytes() if client_ca else None,
        require_client_auth=client_ca is not None,
    )


def _fault(entry: object) -> str | None:
    # A misspelt `collections` would otherwise open every collection.
    if not isinstance(entry, dict) or entry.keys() - {"key", "access", "collections"}:
        return "may have only `key`, `access` and `collections`"
    if not isinstance(entry.get("key"), str) or not _SOUND_KEY.fullmatch(entry["key"]):
        return "needs a `key` of 16 to 512 ASCII characters, with no spaces"
    if entry.get("access") not in ("read-only", "read-write"):
        return 'needs `access = "read-only"` or `access = "read-write"`'
    names = entry.get("collections", [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return "needs a list of names as its `collections`"
    return None


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
