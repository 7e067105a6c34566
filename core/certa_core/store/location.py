"""Which storage a location stands for."""

import os
from dataclasses import dataclass

from certa_core.store.folder import Folder
from certa_core.store.storage import Storage, reporting_failures
from certa_model.checks import check_integer, check_number
from certa_model.errors import InvalidArgument, shown
from certa_model.optional import missing_extra

# Well within the time for which a replaced version's files are kept.
_MOST_STALENESS_SECONDS = 60


@dataclass(frozen=True)
class BucketOptions:
    """These matter only for an s3:// location."""

    # How long a search may go on without asking the bucket for other machines' writes.
    staleness_seconds: float = 0.0
    disk_cache: str | os.PathLike[str] = "~/.cache/certa/s3"
    disk_cache_bytes: int = 20 << 30

    def __post_init__(self) -> None:
        check_number("staleness_seconds", self.staleness_seconds, 0, _MOST_STALENESS_SECONDS)
        check_integer("disk_cache_bytes", self.disk_cache_bytes, 0, 2**63 - 1)


def full_location(location: str | os.PathLike[str]) -> str:
    """Return a location that stays the same if the working directory changes."""
    text = os.fspath(location)
    scheme, separator, _ = text.partition("://")
    if not separator:
        return os.path.abspath(text)
    if scheme != "s3":
        raise InvalidArgument(f"expected a folder or s3://bucket/prefix, not {shown(text)}")
    return text


def open_storage(location: str | os.PathLike[str], options: BucketOptions) -> Storage:
    location = full_location(location)
    if not location.startswith("s3://"):
        return Folder(location)
    try:
        from certa_core.store.bucket import Bucket
    except ModuleNotFoundError:
        raise missing_extra("S3", "s3") from None
    local_folder = os.path.expanduser(options.disk_cache)
    with reporting_failures(location):
        return Bucket(location, local_folder, options.disk_cache_bytes, options.staleness_seconds)
