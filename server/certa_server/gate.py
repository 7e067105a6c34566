"""What every call goes through: its key, its lane, its deadline, its status and its metrics.

Each RPC is registered as taking a stream of raw bytes, which on the wire is no different from one
message. So a caller with no key is refused before its message is read, and bytes that do not parse
are INVALID_ARGUMENT where gRPC would say INTERNAL.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from time import perf_counter
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from certa.codec.errors import encode_error
from certa.v1 import service_pb2 as wire
from certa_model import limits
from certa_model.call import Call
from certa_model.errors import (
    Cancelled,
    CertaError,
    DeadlineExceeded,
    Internal,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unavailable,
)
from certa_server.access import EVERYTHING, Grant, Keyring
from certa_server.intake import Room, Turns, at_end
from certa_server.lanes import Lane
from certa_server.logs import log_fault
from certa_server.progress import ReportingCall
from certa_server.tally import SERVICE, Tally
from certa_server.threads import Door, ThreadPerCall

type Context = grpc.ServicerContext
type Replies = Generator[Message]

# These carry vectors, keys or rows in bulk. No other call waits to be read behind a slow sender.
_BULKY = ("BatchSearch", "GetRows", "DeleteRows", "CreateCollection", "UpsertRows", "UpdateRows")


class Gate:
    def __init__(self, keyring: Keyring | None, tally: Tally) -> None:
        self._keyring = keyring
        self._tally = tally
        self.handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {}
        self.threads = ThreadPerCall()
        self.draining = False
        # Each call but search streams, from before its request arrives until its reply has left.
        self.open_calls: set[Call] = set()
        self._room = Room()

    def add_unary(
        self, rpc: str, lane: Lane, answer: Callable[[Any, Call, Grant], Message]
    ) -> None:
        parse, writes = _parser(rpc), _writes(rpc)
        door, turns = Door(lane, self.threads), Turns() if rpc in _BULKY else None

        def handle(messages: Iterator[bytes], context: Context) -> bytes:
            started, grant = perf_counter(), EVERYTHING
            try:
                grant = self._identify(context, writes)
                door.refuse_if_shut()
                call = self._open(Call(context.time_remaining()), context)
                request = parse(self._room.first(messages, context, turns), grant)
                lane.enter()
                try:
                    reply = _serialize(answer(request, call, grant))
                finally:
                    lane.leave()
            except Exception as error:
                _abort(context, self._count_failure(rpc, error, context, grant, started))
            self._tally.count_request(rpc, "OK", perf_counter() - started)
            return reply

        # gRPC's own health service picks its pool this way. Were it ignored, the lane would refuse.
        handle.experimental_thread_pool = door  # type: ignore[attr-defined]
        self.handlers[rpc] = grpc.stream_unary_rpc_method_handler(handle)

    def add_streaming(
        self, rpc: str, lane: Lane, answer: Callable[[Any, Iterator[Any], ReportingCall], Replies]
    ) -> None:
        """Add an RPC whose `answer` gets the first request and the rest, and yields replies."""
        parse, writes = _parser(rpc), _writes(rpc)
        first_turns, later_turns = Turns() if rpc in _BULKY else None, Turns()

        def handle(messages: Iterator[bytes], context: Context) -> Iterator[bytes]:
            started, grant = perf_counter(), EVERYTHING
            try:
                grant = self._identify(context, writes)
                call = self._open(ReportingCall(context.time_remaining()), context)
                lane.enter()
                try:
                    first = parse(self._room.first(messages, context, first_turns), grant)
                    later = self._room.rest(_until_broken(messages), context, later_turns)
                    rest = (parse(data, EVERYTHING) for data in later)
                    with closing(answer(first, rest, call)) as replies:
                        for reply in replies:
                            yield _serialize(reply)
                finally:
                    lane.leave()
            except GeneratorExit as gone:
                self._count_failure(rpc, gone, context, grant, started)
                raise
            except Exception as error:
                _abort(context, self._count_failure(rpc, error, context, grant, started))
            self._tally.count_request(rpc, "OK", perf_counter() - started)

        self.handlers[rpc] = grpc.stream_stream_rpc_method_handler(handle)

    def add_exchange(
        self, rpc: str, streams: Lane, runs: Lane, answer: Callable[[Any, Call], Message]
    ) -> None:
        """Add the search stream. Each of its messages counts as a request, and can fail alone."""
        parse = _parser(rpc)

        def reply_to(data: bytes, context: Context, call: Call, grant: Grant) -> bytes:
            started = perf_counter()
            # Each stream has a place here, and flow control holds its caller back while it waits.
            runs.enter()
            try:
                with self._room.holding(len(data)):
                    reply = _serialize(answer(parse(data, grant), call))
            except Exception as error:
                refusal = self._count_failure(rpc, error, context, grant, started)
                if isinstance(refusal, Cancelled | DeadlineExceeded):
                    _abort(context, refusal)
                failure = wire.Error(code=refusal.code, message=str(refusal))
                return wire.StreamSearchResponse(error=failure).SerializeToString()
            finally:
                runs.leave()
            self._tally.count_request(rpc, "OK", perf_counter() - started)
            return reply

        def handle(messages: Iterator[bytes], context: Context) -> Iterator[bytes]:
            try:
                grant = self._identify(context, writes=False)
                streams.enter()
            except CertaError as error:
                _abort(
                    context, self._count_failure(rpc, error, context, EVERYTHING, perf_counter())
                )
            try:
                call = Call(context.time_remaining())
                at_end(context, call.cancel)
                for data in messages:
                    if self.draining:
                        _abort(context, Unavailable("the server is stopping; open a new stream"))
                    yield reply_to(data, context, call, grant)
            finally:
                streams.leave()

        self.handlers[rpc] = grpc.stream_stream_rpc_method_handler(handle)

    def _open[AnyCall: Call](self, call: AnyCall, context: Context) -> AnyCall:
        """Make the end of the RPC, however it comes, stop the work."""

        def close() -> None:
            call.cancel()
            self.open_calls.remove(call)

        self.open_calls.add(call)
        at_end(context, close)
        return call

    def _identify(self, context: Context, writes: bool) -> Grant:
        if self._keyring is None:
            return EVERYTHING
        grant = self._keyring.grant(context.invocation_metadata())
        if writes and not grant.may_write:
            raise PermissionDenied("the API key is read-only; this call needs a read-write one")
        return grant

    def _count_failure(
        self, rpc: str, error: BaseException, context: Context, grant: Grant, started: float
    ) -> CertaError:
        """Count a failed call, and return what its caller is to be told."""
        refusal: CertaError
        if isinstance(error, Cancelled | grpc.RpcError | GeneratorExit):
            # A client cancels at its deadline, which is just before ours.
            timed_out = context.time_remaining() < 0.01
            refusal = (
                DeadlineExceeded("the timeout passed") if timed_out else Cancelled("cancelled")
            )
        elif isinstance(error, NotFound) and grant.collections is not None:
            # What follows the semicolon suggests other names, which this key may not learn.
            refusal = NotFound(str(error).partition(";")[0])
        elif isinstance(error, CertaError):
            refusal = error
        elif isinstance(error, MemoryError):
            refusal = ResourceExhausted("the server has too little memory for this call")
        else:
            log_fault(rpc, error)
            refusal = Internal(f"a fault in Certa; please report it: {error!r}")
        self._tally.count_request(rpc, refusal.code, perf_counter() - started)
        return refusal


def _writes(rpc: str) -> bool:
    options = SERVICE.methods_by_name[rpc].GetOptions()
    return bool(options.idempotency_level != MethodOptions.NO_SIDE_EFFECTS)


def _parser(rpc: str) -> Callable[[bytes, Grant], Any]:
    """Return a function that parses a request, and checks each name in it against a grant."""
    descriptor = SERVICE.methods_by_name[rpc].input_type
    request_type = GetMessageClass(descriptor)
    names = [field for field in descriptor.fields if field.name in ("collection", "alias")]

    def parse(data: bytes, grant: Grant) -> Any:
        try:
            request = request_type.FromString(data)
        except DecodeError:
            raise InvalidArgument(
                f"the request is no valid {descriptor.name}, or nests too deep; "
                f"queries may nest at most {limits.MAX_NESTING} deep"
            ) from None
        if grant.collections is not None:
            for field in names:
                if not field.has_presence or request.HasField(field.name):
                    grant.require(getattr(request, field.name))
        return request

    return parse


def _until_broken(messages: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from messages
    except grpc.RpcError:
        raise Cancelled("the stream broke off") from None


def _serialize(reply: Message) -> bytes:
    data = reply.SerializeToString()
    check_reply_size(len(data))
    return data


def check_reply_size(size: int) -> None:
    if size > limits.MAX_MESSAGE_BYTES:
        raise ResourceExhausted(
            f"the reply has {size:,} bytes and the limit is {limits.MAX_MESSAGE_BYTES:,}; "
            "ask for fewer hits or columns, or scan"
        )


def _abort(context: Context, error: CertaError) -> NoReturn:
    context.abort_with_status(encode_error(error))
