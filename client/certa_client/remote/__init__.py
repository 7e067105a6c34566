"""The service at the far end of a gRPC connection."""

from certa_client.remote.service import RemoteService

__all__ = ["RemoteService"]
