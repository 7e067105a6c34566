"""Storage in an S3 bucket, which any number of machines may share.

Create-only objects decide every commit. Writers also take turns through leases, but only so that
they seldom collide: one whose lease was broken is refused, and harms nothing.
"""

import errno
import os
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
)
from obstore.store import S3Store

from certa_core.store.diskcache import DiskCache
from certa_core.store.folder import Folder
from certa_core.store.storage import new_id, polling_lock
from certa_model.call import Call

# A holder renews its lease several times in this span, so only a dead or stalled one loses it.
_LEASE_SECONDS = 15.0
_LONGEST_LEASE_PAUSE_SECONDS = 0.05
# The library's default is three minutes of retries, which no caller of a search would wait for.
_RETRY_SECONDS = 5
_SILENCE_SECONDS = 30
_LONGEST_TRANSFER = timedelta(hours=6)
_UPLOADS_AT_ONCE = 8


class _Clock:
    """Stands in for news of other machines' commits: it changes when it is time to look again."""

    def __init__(self, staleness_seconds: float) -> None:
        self.commits = 0
        self._period_ns = max(1, int(staleness_seconds * 1e9))

    def __getitem__(self, slot: int) -> int:
        return time.monotonic_ns() // self._period_ns + self.commits


class Bucket:
    """A Storage. Keys, the region and the endpoint come from the usual AWS_ variables."""

    has_exclusive_locks = False

    def __init__(
        self, url: str, local_folder: str, cache_bytes: int, staleness_seconds: float
    ) -> None:
        self.location = url.rstrip("/")
        self.changes = _Clock(staleness_seconds)
        self._local = Folder(local_folder)
        self._cache = DiskCache(self._local, cache_bytes)
        self._guard = threading.Lock()
        with _as_os_errors():
            self._store = S3Store.from_url(
                self.location,
                client_options={
                    # Giving any option here hides this variable from the library.
                    "allow_http": os.environ.get("AWS_ALLOW_HTTP") == "true",
                    "timeout": _LONGEST_TRANSFER,
                    "read_timeout": timedelta(seconds=_SILENCE_SECONDS),
                },
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=_RETRY_SECONDS)},
            )

    def announce(self, slot: int) -> int:
        with self._guard:
            self.changes.commits += 1
        # Others may have committed since, so this process's own version is no proof of freshness.
        return -1

    def read(self, name: str) -> bytes:
        with _as_os_errors():
            return bytes(self._store.get(name).bytes())

    def map(self, name: str) -> pa.Buffer:
        if self._local.is_staged(name):
            return self._local.map(name)
        with _as_os_errors():
            return self._cache.map(self._url(name), lambda: self._store.get(name).stream())

    def distrust(self, name: str) -> None:
        self._cache.discard(self._url(name))

    def exists(self, name: str) -> bool:
        try:
            self.modified(name)
        except FileNotFoundError:
            return False
        return True

    def list(self, folder: str, after: str = "") -> list[str]:
        with _as_os_errors():
            if after:
                objects = self._store.list(folder, offset=f"{folder}/{after}").collect()
                names = [found["path"] for found in objects]
            else:
                listing = self._store.list_with_delimiter(folder)
                names = [*listing["common_prefixes"], *(o["path"] for o in listing["objects"])]
        return [name.rpartition("/")[2] for name in names]

    def modified(self, name: str) -> float:
        with _as_os_errors():
            return self._store.head(name)["last_modified"].timestamp()

    def touch(self, name: str) -> None:
        with _as_os_errors():
            found = self._store.get(name)
            # Conditional, so that it cannot bring back an object that was removed meanwhile.
            tag = found.meta["e_tag"]
            try:
                self._store.put(name, found.bytes(), mode={"e_tag": tag})
            except PreconditionError:
                self._store.head(name)

    def create(self, name: str, content: bytes) -> None:
        with _as_os_errors():
            try:
                self._store.put(name, content, mode="create")
            except AlreadyExistsError:
                # A retry meets its own first try, if only the answer to that was lost.
                if self.read(name) != content:
                    raise FileExistsError(errno.EEXIST, "another writer came first") from None
            except BaseError as error:
                raise OSError(
                    f"the write may or may not have been made, but not in part: {_brief(error)}"
                ) from error

    def stage(self) -> tuple[str, Path]:
        return self._local.stage()

    def adopt(self, renames: Mapping[str, str]) -> None:
        def upload(staged: str) -> None:
            path = Path(self._local.location, staged)
            with _as_os_errors():
                self._store.put(renames[staged], path)
            self._cache.keep(self._url(renames[staged]), path)

        with ThreadPoolExecutor(_UPLOADS_AT_ONCE, "certa-upload") as pool:
            for _ in pool.map(upload, renames):
                pass

    def remove(self, name: str) -> None:
        if self._local.is_staged(name):
            self._local.remove(name)
            return
        with _as_os_errors():
            is_file = "." in name.rpartition("/")[2]
            # In the order of their names, so a collection loses its data before its manifests.
            names = [name] if is_file else [o["path"] for o in self._store.list(name).collect()]
            self._store.delete(names)
        for removed in names:
            self._cache.discard(self._url(removed))

    def remove_abandoned(self) -> None:
        self._local.remove_abandoned()

    def lock(self, name: str, call: Call) -> AbstractContextManager[None]:
        return polling_lock(lambda: self.try_lock(name), call, _LONGEST_LEASE_PAUSE_SECONDS)

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        lease = f"leases/{name}.lease"
        with ExitStack() as held:
            if tag := self._take_lease(lease):
                released = threading.Event()
                renewer = threading.Thread(
                    target=self._renew, args=(lease, tag, released), name="certa-lease", daemon=True
                )
                renewer.start()
                held.callback(self._release, lease)
                held.callback(renewer.join)
                held.callback(released.set)
            yield tag is not None

    def close(self) -> None:
        self._local.close()

    def _url(self, name: str) -> str:
        return f"{self.location}/{name}"

    def _take_lease(self, lease: str) -> str | None:
        with _as_os_errors():
            with suppress(AlreadyExistsError):
                return self._store.put(lease, new_id().encode(), mode="create")["e_tag"]
            with suppress(FileNotFoundError, PreconditionError):
                found = self._store.head(lease)
                if time.time() - found["last_modified"].timestamp() > _LEASE_SECONDS:
                    return self._replace(lease, found["e_tag"])
        return None

    def _renew(self, lease: str, tag: str | None, released: threading.Event) -> None:
        while not released.wait(_LEASE_SECONDS / 5):
            with suppress(BaseError, FileNotFoundError):
                tag = self._replace(lease, tag)

    def _replace(self, lease: str, tag: str | None) -> str | None:
        return self._store.put(lease, new_id().encode(), mode={"e_tag": tag})["e_tag"]

    def _release(self, lease: str) -> None:
        # If this fails, the lease runs out instead.
        with suppress(BaseError, FileNotFoundError):
            self._store.delete(lease)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (PermissionDeniedError, UnauthenticatedError) as error:
        raise OSError(errno.EACCES, _brief(error)) from error
    except BaseError as error:
        raise OSError(_brief(error)) from error


def _brief(error: BaseError) -> str:
    """Leave out the dump of Rust values that follows the message."""
    return str(error).partition("\n\nDebug source")[0][:1000]
