"""Logs, as a line of JSON per event. They never hold API keys, query text or row contents."""

import json
import logging
import traceback
from datetime import UTC, datetime

_logger = logging.getLogger("certa.server")


def log(event: str, level: int = logging.INFO, **facts: object) -> None:
    _logger.log(level, event, extra={"facts": facts})


def log_fault(rpc: str, error: BaseException) -> None:
    log("internal error", logging.ERROR, rpc=rpc, **_whereabouts(error))


def log_json_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.getLogger().addHandler(handler)
    logging.getLogger("certa").setLevel(logging.INFO)
    logging.captureWarnings(True)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            "process": record.process,
            **getattr(record, "facts", {}),
        }
        if record.exc_info and record.exc_info[1]:
            line |= _whereabouts(record.exc_info[1])
        return json.dumps(line, default=str)


def _whereabouts(error: BaseException) -> dict[str, object]:
    """Say what was raised and where, but not its message, which may quote a row."""
    frames = traceback.extract_tb(error.__traceback__)
    stack = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
    return {"error": type(error).__name__, "stack": stack}
