"""Sends calls, repeats those that are safe to repeat, and turns statuses into errors."""

import random
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import grpc
from google.protobuf.message import Message

from certa.codec.errors import Overloaded, decode_error, decode_status
from certa.v1 import service_pb2 as wire
from certa_client.calls import on_start
from certa_client.remote.channels import Channels
from certa_client.remote.requests import serialize
from certa_model.call import Call
from certa_model.errors import Cancelled, CertaError, DeadlineExceeded, InvalidArgument, Unavailable

# The system deals connections to workers at random, so it takes several each to reach them all.
_CONNECTIONS_PER_WORKER = 8
_MOST_CONNECTIONS = 64
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0
_SENDABLE_KEY = re.compile(r"[!-~]+")


class Transport:
    def __init__(
        self, channels: Channels, api_key: str | None, connections: int | None, retries: int
    ) -> None:
        if api_key is not None and not _SENDABLE_KEY.fullmatch(str(api_key)):
            raise InvalidArgument("an API key is made of ASCII characters, with no spaces")
        self._channels = channels
        self._metadata = None if api_key is None else (("authorization", f"Bearer {api_key}"),)
        self._connections = connections
        self._retries = retries
        self._has_answered = False

    def unary(self, rpc: str, request: Message, call: Call, *, writes: bool = False) -> Any:
        return self._retry(partial(self._send, rpc, serialize(request), call), call, writes)

    def replies(self, rpc: str, request: Message, call: Call, *, writes: bool = False) -> Any:
        """Return a stream's replies. Its first is awaited here, and so is any refusal."""
        data = serialize(request)

        def begin() -> Iterator[Any]:
            replies = self.read(self._start(rpc, data, call), call)
            first = next(replies, None)
            return replies if first is None else chain((first,), replies)

        return self._retry(begin, call, writes)

    def open_stream(self, rpc: str, requests: Iterator[bytes], call: Call) -> Any:
        """Start a two-way stream. It is never repeated, because its requests are used up."""
        return self._retry(partial(self._start, rpc, requests, call), call, writes=True)

    def read(self, stream: Any, call: Call) -> Iterator[Any]:
        try:
            yield from stream
        except grpc.RpcError as status:
            raise self._error(status, call) from None
        finally:
            stream.cancel()

    def _retry[T](self, attempt: Callable[[], T], call: Call, writes: bool) -> T:
        failures = 0
        while True:
            try:
                if not self._has_answered:
                    self._meet_server(call)
                return attempt()
            except (Overloaded, Unavailable) as error:
                # A write that lost its connection may have been done. A server that has never
                # answered is more likely absent than restarting, and is reported at once.
                repeatable = isinstance(error, Overloaded) or (self._has_answered and not writes)
                pause = min(_FIRST_PAUSE_SECONDS * 2**failures, _LONGEST_PAUSE_SECONDS)
                left = call.seconds_left
                if not repeatable or failures >= self._retries or (left or pause) < pause:
                    raise
            time.sleep(random.uniform(pause / 2, pause))
            failures += 1

    def _meet_server(self, call: Call) -> None:
        workers = self._send("GetServer", serialize(wire.GetServerRequest()), call).worker_count
        spread = 1 if workers == 1 else min(workers * _CONNECTIONS_PER_WORKER, _MOST_CONNECTIONS)
        self._channels.open(self._connections or spread)
        self._has_answered = True

    def _send(self, rpc: str, request: bytes, call: Call) -> Any:
        call.check()
        method = self._channels.next_stub().unary[rpc]
        try:
            if on_start.get() is None:
                return method(request, call.seconds_left, self._metadata)
            # Somebody may cancel, which only the slower form of a call allows.
            future = method.future(request, call.seconds_left, self._metadata)
            call.on_cancel(future.cancel)
            return future.result()
        except grpc.FutureCancelledError:
            call.check()
            raise
        except grpc.RpcError as status:
            raise self._error(status, call) from None

    def _start(self, rpc: str, request: bytes | Iterator[bytes], call: Call) -> Any:
        call.check()
        method = self._channels.next_stub().streaming[rpc]
        stream = method(request, call.seconds_left, self._metadata)
        call.on_cancel(stream.cancel)
        return stream

    def _error(self, ended: Any, call: Call) -> CertaError:
        code, text = ended.code().name, ended.details() or ""
        if code in (DeadlineExceeded.code, Cancelled.code):
            try:
                call.check()
            except CertaError as error:
                return error
        if refusal := decode_status(ended):
            return refusal
        if code == Cancelled.code and not self._channels.is_closed:
            # This is how gRPC sheds calls once too many are waiting to be accepted.
            return Unavailable("the server dropped the call, as it does under extreme overload")
        if code == Unavailable.code:
            return Unavailable(
                f"cannot reach a server at {self._channels.address}; check that `certa serve` is "
                f"running there, and that grpcs:// is used if it has TLS ({text})"
            )
        return decode_error(code, text)
