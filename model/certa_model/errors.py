"""One exception per gRPC status code in use, raised alike by embedded and remote calls."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import ClassVar


class CertaError(Exception):
    """A refused or failed request. `code` is the name of its gRPC status code."""

    code: ClassVar[str] = "UNKNOWN"


class InvalidArgument(CertaError):
    """The request is malformed, or past a stated limit."""

    code = "INVALID_ARGUMENT"


class NotFound(CertaError):
    """The collection, alias, index or key does not exist."""

    code = "NOT_FOUND"


class AlreadyExists(CertaError):
    """The name is taken."""

    code = "ALREADY_EXISTS"


class FailedPrecondition(CertaError):
    """The request is sound, but the stored state does not allow it."""

    code = "FAILED_PRECONDITION"


class ResourceExhausted(CertaError):
    """The server is overloaded, the disk is full or a message is too large."""

    code = "RESOURCE_EXHAUSTED"


class DeadlineExceeded(CertaError):
    """The call's timeout passed."""

    code = "DEADLINE_EXCEEDED"


class Cancelled(CertaError):
    """The caller gave up."""

    code = "CANCELLED"


class DataLoss(CertaError):
    """A stored file is damaged."""

    code = "DATA_LOSS"


class Unavailable(CertaError):
    """The server or its storage cannot be reached."""

    code = "UNAVAILABLE"


class Unauthenticated(CertaError):
    """The call carries no valid API key."""

    code = "UNAUTHENTICATED"


class PermissionDenied(CertaError):
    """The API key does not allow the call."""

    code = "PERMISSION_DENIED"


class Internal(CertaError):
    """A fault in Certa itself."""

    code = "INTERNAL"


def shown(value: object) -> str:
    """Quote a caller's value for a message, cut short: gRPC drops a status that is too long."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, and point to the closest or the first few that are."""
    choices = list(known)
    message = f"unknown {kind} {shown(name)}"
    folded = {choice.casefold(): choice for choice in choices}
    if close := get_close_matches(str(name)[:256].casefold(), folded, n=1):
        return f"{message}; did you mean {shown(folded[close[0]])}?"
    if not choices:
        return f"{message}; there are none yet"
    more = ", ..." if len(choices) > 20 else ""
    return f"{message}; choose from {', '.join(map(shown, choices[:20]))}{more}"
