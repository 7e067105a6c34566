"""Logs, as a line of JSON per event. They never hold API keys, query text or row contents."""

import json
import logging
import os
import sys
import threading
import traceback
import warnings
from datetime import UTC, datetime
from typing import Any

from certa_model.errors import DataLoss, Unavailable

_logger = logging.getLogger("certa.server")
# These name files and what befell them. The message of any other error may quote a row.
_ABOUT_STORAGE = OSError, DataLoss, Unavailable


def log(event: str, level: int = logging.INFO, **facts: object) -> None:
    _logger.log(level, event, extra={"facts": facts})


def log_fault(rpc: str, error: BaseException) -> None:
    log("internal error", logging.ERROR, rpc=rpc, **_whereabouts(error))


def log_json_to_stderr() -> None:
    # gRPC's core writes plain lines of its own, by default one for every failed handshake too.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.getLogger().addHandler(handler)
    logging.getLogger("certa").setLevel(logging.INFO)
    # Python would print these three with their messages, and not as JSON.
    warnings.showwarning = _log_warning  # type: ignore[assignment]
    threading.excepthook = _log_uncaught
    sys.unraisablehook = _log_uncaught


def _log_warning(_: object, category: type, filename: str, lineno: int, *__: object) -> None:
    log("warning", logging.WARNING, category=category.__name__, at=f"{filename}:{lineno}")


def _log_uncaught(caught: Any) -> None:
    log("internal error", logging.ERROR, **_whereabouts(caught.exc_value))


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": _event(record),
            "process": record.process,
            **getattr(record, "facts", {}),
        }
        if record.exc_info and record.exc_info[1]:
            line |= _whereabouts(record.exc_info[1])
        return json.dumps(line, default=str)


def _event(record: logging.LogRecord) -> str:
    if record.name.partition(".")[0] != "certa":
        # Libraries put the text of exceptions, or of values, into their messages.
        return f"a message from {record.name}, at {record.pathname}:{record.lineno}"
    if not record.args:
        return str(record.msg)
    return str(record.msg) % tuple(map(_without_rows, record.args))


def _without_rows(argument: object) -> object:
    if isinstance(argument, BaseException) and not isinstance(argument, _ABOUT_STORAGE):
        return type(argument).__name__
    return argument


def _whereabouts(error: BaseException) -> dict[str, object]:
    """Say what was raised and where, but not its message, which may quote a row."""
    frames = traceback.extract_tb(error.__traceback__)
    stack = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
    return {"error": type(error).__name__, "stack": stack}
