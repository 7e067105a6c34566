"""The service inside the caller's process. Neither gRPC nor Prometheus is loaded for it."""

from os import PathLike
from typing import Any

from certa_core.engine import Engine
from certa_core.store.maintenance import backup, check, restore
from certa_model.service import Service

__all__ = ["backup", "check", "open_service", "restore"]


def open_service(location: str | PathLike[str], **engine_options: Any) -> Service:
    """Open a data folder. The result is the engine itself, so a call pays for no layer between."""
    return Engine(location, **engine_options)
