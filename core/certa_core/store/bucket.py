"""Storage in an S3 bucket, which any number of machines may share.

Create-only objects decide every commit. Writers also take turns through leases, but only so that
they seldom collide: one whose lease was broken is refused, and harms nothing.
"""

import errno
import io
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import pyarrow as pa
from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    GenericError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
)
from obstore.store import S3Store

from certa_core.store.diskcache import DiskCache
from certa_core.store.folder import Folder
from certa_core.store.storage import UNCERTAIN, new_id, polling_lock
from certa_core.store.waiting import in_another_thread, result_of, started
from certa_model.call import Call
from certa_model.errors import CertaError

# A holder renews its lease several times in this span, so only a dead or stalled one loses it.
_LEASE_SECONDS = 15.0
_LONGEST_LEASE_PAUSE_SECONDS = 0.05
_RETRY_PAUSES_SECONDS = (0, 0.01, 0.05, 0.2, 0.6)
_SILENCE_SECONDS = 30
# A request that meets a connection as it closes is now and then lost, with no error.
_SILENT_TRIES = 3
_LONGEST_TRANSFER_SECONDS = 6 * 3_600
# The library counts the time spent sending as silence, and sends up to 60 MiB of a file at once.
_UPLOAD_SILENCE_SECONDS = 600
_UPLOADS_AT_ONCE = 8


class _Clock:
    """Stands in for news of other machines' commits: it changes when it is time to look again."""

    def __init__(self, staleness_seconds: float) -> None:
        self.skipped = 0
        self._period_ns = max(1, int(staleness_seconds * 1e9))

    def __getitem__(self, slot: int) -> int:
        return time.monotonic_ns() // self._period_ns + self.skipped


class _Upload(io.FileIO):
    """A file that can no longer be read once its call has ended."""

    call: Call

    def read(self, size: int | None = -1, /) -> bytes:
        self.call.check()
        return super().read(size)


class Bucket:
    """A Storage. Keys, the region and the endpoint come from the usual AWS_ variables."""

    has_exclusive_locks = False
    wait_for = staticmethod(in_another_thread)

    def __init__(
        self, url: str, local_folder: str, cache_bytes: int, staleness_seconds: float
    ) -> None:
        self.location = url = url.rstrip("/")
        self.changes = _Clock(staleness_seconds)
        self._local = Folder(local_folder)
        self._cache = DiskCache(self._local, cache_bytes)
        self._guard = threading.Lock()
        # Small requests are retried by `_request`. The library can resume a transfer part way.
        self._store = _connect(url, _SILENCE_SECONDS / _SILENT_TRIES, _SILENCE_SECONDS, retries=0)
        self._downloads = _connect(url, _LONGEST_TRANSFER_SECONDS, _SILENCE_SECONDS, retries=5)
        self._uploads = _connect(url, _LONGEST_TRANSFER_SECONDS, _UPLOAD_SILENCE_SECONDS, retries=5)

    def announce(self, slot: int) -> int:
        self.catch_up()
        # Others may have committed since, so this process's own version is no proof of freshness.
        return -1

    def catch_up(self) -> None:
        with self._guard:
            self.changes.skipped += 1

    def read(self, name: str) -> bytes:
        return self._get(name)[0]

    def map(self, name: str) -> pa.Buffer:
        if self._local.is_staged(name):
            return self._local.map(name)

        def download() -> tuple[int, Iterable[Any]]:
            answer = self._downloads.get(name)
            return answer.meta["size"], answer.stream()

        with _as_os_errors():
            return self._cache.map(self._url(name), download)

    def is_intact(self, name: str, size: int) -> bool:
        # A copy that is in use goes only when it is distrusted.
        return self._cache.has(self._url(name), size)

    def trim_copies(self) -> bool:
        return self._cache.trim()

    def distrust(self, name: str) -> None:
        self._cache.discard(self._url(name))

    def exists(self, name: str) -> bool:
        try:
            self.modified(name)
        except FileNotFoundError:
            return False
        return True

    def list(self, folder: str, after: str = "") -> list[str]:
        if after:
            offset = f"{folder}/{after}"
            objects = _request(lambda: self._store.list(folder, offset=offset).collect())
            names = [found["path"] for found in objects]
        else:
            listing = _request(lambda: self._store.list_with_delimiter(folder))
            names = [*listing["common_prefixes"], *(o["path"] for o in listing["objects"])]
        return [name.rpartition("/")[2] for name in names]

    def modified(self, name: str) -> float:
        return _request(lambda: self._store.head(name))["last_modified"].timestamp()

    def touch(self, name: str) -> None:
        content, found = self._get(name)
        # Conditional, so that it cannot bring back an object that was removed meanwhile.
        if not self._put(name, content, {"e_tag": found["e_tag"]}):
            self.modified(name)

    def create(self, name: str, content: bytes) -> None:
        try:
            # A retry meets its own first try, if only the answer to that was lost.
            if self._put(name, content, "create") or self.read(name) == content:
                return
        except PermissionError:
            raise
        except OSError as error:
            # Also if nothing is there: AWS refuses a retry while its first try is still under way.
            raise OSError(f"{UNCERTAIN}: {error}") from error
        raise FileExistsError(errno.EEXIST, "another writer came first")

    def stage(self) -> tuple[str, Path]:
        return self._local.stage()

    def adopt(self, renames: Mapping[str, str], call: Call) -> None:
        def upload(staged: str) -> None:
            path = Path(self._local.location, staged)
            with _as_os_errors(), _Upload(path) as file:
                file.call = call
                self._uploads.put(renames[staged], file)
            self._cache.keep(self._url(renames[staged]), path)

        for some in batched(renames, _UPLOADS_AT_ONCE, strict=False):
            for uploading in [started(partial(upload, staged)) for staged in some]:
                result_of(uploading, call)

    def remove(self, name: str) -> None:
        if self._local.is_staged(name):
            self._local.remove(name)
            return
        names = [name]
        if "." not in name.rpartition("/")[2]:
            # In the order of their names, so a collection loses its data before its manifests.
            names = [found["path"] for found in _request(lambda: self._store.list(name).collect())]
        _request(lambda: self._store.delete(names))
        for removed in names:
            self._cache.discard(self._url(removed))

    def remove_abandoned(self) -> None:
        self._local.remove_abandoned()

    def lock(self, name: str, call: Call) -> AbstractContextManager[None]:
        return polling_lock(lambda: self._try_lease(name, call), call, _LONGEST_LEASE_PAUSE_SECONDS)

    def try_lock(self, name: str) -> AbstractContextManager[bool]:
        return self._try_lease(name, Call())

    def close(self) -> None:
        self._local.close()

    def _url(self, name: str) -> str:
        return f"{self.location}/{name}"

    def _get(self, name: str) -> tuple[bytes, Mapping[str, Any]]:
        def get() -> tuple[bytes, Mapping[str, Any]]:
            answer = self._store.get(name)
            found = answer.meta
            return bytes(answer.bytes()), found

        return _request(get)

    def _put(self, name: str, content: bytes, condition: Any) -> str | None:
        """Return the object's tag, or None if the condition did not hold."""

        def put() -> str | None:
            with suppress(AlreadyExistsError, PreconditionError):
                return self._store.put(name, content, mode=condition)["e_tag"]
            return None

        return _request(put)

    @contextmanager
    def _try_lease(self, name: str, call: Call) -> Iterator[bool]:
        """A lease that arrives after its call has ended is given back at once."""
        lease, holder, released = f"leases/{name}.lease", new_id().encode(), threading.Event()
        taking = started(lambda: self._take_lease(lease, holder))
        keeping = started(lambda: self._keep_lease(lease, holder, taking, released))
        try:
            yield result_of(taking, call) is not None
        finally:
            released.set()
            # If it cannot be given back, the lease runs out instead.
            with suppress(CertaError, OSError):
                result_of(keeping, call)

    def _take_lease(self, lease: str, holder: bytes) -> str | None:
        if tag := self._put(lease, holder, "create"):
            return tag
        with suppress(FileNotFoundError):
            content, found = self._get(lease)
            age = time.time() - found["last_modified"].timestamp()
            # It is this writer's own if the answer to a first try was lost.
            if content == holder or age > _LEASE_SECONDS:
                return self._put(lease, holder, {"e_tag": found["e_tag"]})
        return None

    def _keep_lease(
        self, lease: str, holder: bytes, taking: Future[str | None], released: threading.Event
    ) -> None:
        if tag := taking.result():
            while not released.wait(_LEASE_SECONDS / 5):
                with suppress(OSError):
                    tag = self._put(lease, holder, {"e_tag": tag}) or tag
            _request(lambda: self._store.delete(lease))


def _connect(url: str, most_seconds: float, silence_seconds: float, retries: int) -> S3Store:
    with _as_os_errors():
        return S3Store.from_url(
            url,
            client_options={
                # Giving any option here hides this variable from the library.
                "allow_http": os.environ.get("AWS_ALLOW_HTTP") == "true",
                "timeout": timedelta(seconds=most_seconds),
                "read_timeout": timedelta(seconds=silence_seconds),
            },
            retry_config={"max_retries": retries},
        )


def _request[T](send: Callable[[], T]) -> T:
    """Make a request that is safe to repeat, until it is answered or the store has been silent.

    The library never repeats a conditional PUT whose connection was reset. But a store may close
    a connection unannounced, as MinIO does after each condition that fails.
    """
    give_up = time.monotonic() + _SILENCE_SECONDS
    with _as_os_errors():
        for pause in _RETRY_PAUSES_SECONDS:
            try:
                return send()
            except GenericError:
                if time.monotonic() >= give_up:
                    raise
            time.sleep(pause)
        return send()


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (PermissionDeniedError, UnauthenticatedError) as error:
        raise OSError(errno.EACCES, _brief(error)) from error
    except BaseError as error:
        raise OSError(_brief(error)) from error


def _brief(error: BaseError) -> str:
    """Leave out the dump of Rust values, and all of S3's answer that may repeat a credential."""
    message, _, answer = str(error).partition("\n\nDebug source")[0].partition("<")
    return " ".join([message, *re.findall("<(?:Code|Message)>([^<]*)", answer)])[:1000]
