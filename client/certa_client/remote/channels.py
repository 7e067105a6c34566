"""The connections to one server, which calls take in turn."""

import os
import threading
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message_factory import GetMessageClass

from certa.v1 import service_pb2 as wire
from certa_model import limits
from certa_model.addresses import Address
from certa_model.errors import FailedPrecondition, InvalidArgument, shown

type File = str | os.PathLike[str]

_DEFAULT_PORT = 50051
_SERVICE = wire.DESCRIPTOR.services_by_name["CertaService"]
_OPTIONS = {
    "grpc.max_receive_message_length": limits.MAX_MESSAGE_BYTES,
    # Channels to one address would otherwise share a connection, and so a worker.
    "grpc.use_local_subchannel_pool": 1,
    # By default a channel waits up to two minutes before it finds a restarted server.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1_000,
    # Pings end a call whose server has vanished, however long the call has been silent.
    "grpc.keepalive_time_ms": 30_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.enable_channelz": 0,
}
# The process in which gRPC was started. A fork of it inherits gRPC's locks but not its threads.
_grpc_process: int | None = None


class Stub:
    """The methods of one channel, by name. They take requests that are already serialized."""

    def __init__(self, channel: Any) -> None:
        # A unary call needs no threads. A load of one message can be one too, as they are the same
        # on the wire.
        self.unary: dict[str, Any] = {}
        self.streaming: dict[str, Any] = {}
        for method in _SERVICE.methods:
            path = f"/{_SERVICE.full_name}/{method.name}"
            parse = GetMessageClass(method.output_type).FromString
            stream = channel.stream_stream if method.client_streaming else channel.unary_stream
            self.unary[method.name] = channel.unary_unary(
                path, None, parse, _registered_method=True
            )
            if method.server_streaming:
                self.streaming[method.name] = stream(path, None, parse, _registered_method=True)


class Channels:
    """Opens nothing until the first call, so a program may still fork after `connect`."""

    def __init__(
        self, target: str, ca_file: File | None, cert_file: File | None, key_file: File | None
    ) -> None:
        scheme, _, rest = target.rstrip("/").partition("://")
        if scheme not in ("grpc", "grpcs"):
            raise InvalidArgument(f"expected grpc://host:port or grpcs://…, not {shown(target)}")
        has_port = ":" in rest and not rest.endswith("]")
        self.address = Address.parse(rest if has_port else f"{rest}:{_DEFAULT_PORT}")
        if (cert_file is None) != (key_file is None):
            raise InvalidArgument("a client certificate needs both cert_file and key_file")
        if scheme == "grpc" and (ca_file or cert_file):
            raise InvalidArgument("certificates need TLS: start the address with grpcs://")
        self._pems = list(map(_read, (ca_file, key_file, cert_file))) if scheme == "grpcs" else None
        self._channels: list[grpc.Channel] = []
        self._stubs: list[Stub] = []
        self._turns: Iterator[Stub] | None = None
        self._lock = threading.Lock()
        self.is_closed = False

    def next_stub(self) -> Stub:
        if self._turns is None or _grpc_process != os.getpid():
            self.open(1)
        return next(self._turns)  # type: ignore[arg-type]

    def open(self, count: int) -> None:
        """Have at least `count` channels. Each connects when it is first used."""
        global _grpc_process
        if _grpc_process not in (None, os.getpid()):
            raise FailedPrecondition(
                "this process was forked after its parent had used gRPC, which cannot work in it; "
                "use multiprocessing's default start method, or fork before the first call"
            )
        _grpc_process = os.getpid()
        with self._lock:
            if self.is_closed:
                raise FailedPrecondition("the connection has been closed")
            while len(self._channels) < count:
                self._channels.append(self._connect())
                self._stubs.append(Stub(self._channels[-1]))
            self._turns = cycle(tuple(self._stubs))

    def close(self) -> None:
        # Closing a channel in a forked child would wait for threads that are not there.
        if _grpc_process in (None, os.getpid()):
            with self._lock:
                self.is_closed, self._turns = True, None
                for channel in self._channels:
                    channel.close()

    def _connect(self) -> grpc.Channel:
        # A proxy named in the environment cannot reach this machine's loopback.
        proxy = "grpc.enable_http_proxy", int(not self.address.is_loopback)
        target, options = f"dns:///{self.address}", [*_OPTIONS.items(), proxy]
        if self._pems is None:
            return grpc.insecure_channel(target, options)
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(*self._pems), options)


def _read(path: File | None) -> bytes | None:
    try:
        return None if path is None else Path(path).read_bytes()
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {error.strerror}") from None
