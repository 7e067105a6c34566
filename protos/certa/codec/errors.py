"""Errors, as gRPC statuses and back."""

from functools import lru_cache
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from certa_model.errors import CertaError, ResourceExhausted

_BY_CODE = {kind.code: kind for kind in CertaError.__subclasses__()}
_OVERLOADED = "OVERLOADED"
# A message travels in headers, twice and once percent-encoded, and gRPC drops those over 8 KiB.
_LONGEST_MESSAGE_BYTES = 1_500


class Overloaded(ResourceExhausted):
    """The server refused the call before starting on it, so any call is safe to repeat."""


def encode_error(error: CertaError) -> grpc.Status:
    text = str(error).encode(errors="replace")[:_LONGEST_MESSAGE_BYTES].decode(errors="ignore")
    return _status(error.code, text, _OVERLOADED if isinstance(error, Overloaded) else error.code)


def decode_error(code: str, message: str) -> CertaError:
    return _BY_CODE.get(code, CertaError)(message)


def decode_status(ended: Any) -> CertaError | None:
    """Return the error that ended a call, or None if it came from gRPC and not from Certa."""
    status = rpc_status.from_call(ended) if ended.trailing_metadata() else None
    info = error_details_pb2.ErrorInfo()
    if status is None or not any(detail.Unpack(info) for detail in status.details):
        return None
    if info.reason == _OVERLOADED:
        return Overloaded(status.message)
    return decode_error(ended.code().name, status.message)


# Under overload the same refusal goes out thousands of times a second.
@lru_cache(maxsize=16)
def _status(code: str, text: str, reason: str) -> grpc.Status:
    status = status_pb2.Status(code=grpc.StatusCode[code].value[0], message=text)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason, domain="certa"))
    return rpc_status.to_status(status)
