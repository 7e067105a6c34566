"""What an operator can choose about a server."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from certa_model.addresses import Address
from certa_model.errors import InvalidArgument


@dataclass(frozen=True)
class Settings:
    location: str | Path
    listen: str = "127.0.0.1:50051"
    metrics: str | None = "127.0.0.1:9464"
    workers: int = 1
    # For all workers together.
    cache_bytes: int = 4 << 30
    # These three are for an s3:// location.
    staleness_seconds: float = 0.0
    disk_cache: str = "~/.cache/certa/s3"
    disk_cache_bytes: int = 20 << 30
    # The address of a Ray cluster, and on how many of its nodes each segment is kept ready.
    ray: str | None = None
    replicas: int = 2
    prewarm: Sequence[str] = ()
    background_merges: bool = True
    # Without it, each kernel is loaded by the first call that needs it.
    warm_up: bool = True
    api_keys: Path | None = None
    allow_anonymous: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    # Searches in progress on one worker. The next is refused, which is what bounds latency.
    max_searches: int = 128
    slow_query_seconds: float = 1.0
    drain_seconds: float = 25.0

    def __post_init__(self) -> None:
        if self.metrics is not None:
            Address.parse(self.metrics)
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InvalidArgument("TLS needs both --tls-cert and --tls-key")
        if self.tls_client_ca and not self.tls_cert:
            raise InvalidArgument("--tls-client-ca needs --tls-cert and --tls-key")
        if not (self.address.is_loopback or self.knows_its_callers or self.allow_anonymous):
            raise InvalidArgument(
                f"anyone who can reach {self.listen} could read and delete every collection; "
                "give --api-keys or --tls-client-ca, or --allow-anonymous if that is what you want"
            )

    @property
    def address(self) -> Address:
        return Address.parse(self.listen)

    @property
    def knows_its_callers(self) -> bool:
        return bool(self.api_keys or self.tls_client_ca)

    def target(self, port: int) -> str:
        """Return what a client connects to."""
        return f"{'grpcs' if self.tls_cert else 'grpc'}://{self.address._replace(port=port)}"
