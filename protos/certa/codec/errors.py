"""Errors, as gRPC statuses and back."""

from certa_model.errors import CertaError, ResourceExhausted

# gRPC's own trailer for "try again after so many milliseconds". The server sends it only with a
# refusal for which it did no work, so any call that gets it is safe to repeat.
RETRY_AFTER_KEY = "grpc-retry-pushback-ms"

_BY_CODE = {kind.code: kind for kind in CertaError.__subclasses__()}


class Overloaded(ResourceExhausted):
    """The server refused the call before starting on it."""


def decode_error(code: str, message: str) -> CertaError:
    return _BY_CODE.get(code, CertaError)(message)
