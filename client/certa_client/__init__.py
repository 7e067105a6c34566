"""Certa from Python: `connect` to a server, or to a folder to run the service in this process."""

from certa_client.collection import Collection
from certa_client.database import Database, connect
from certa_client.files import Files
from certa_client.hits import Hits
from certa_client.snippets import Snippet
from certa_model.call import Progress
from certa_model.description import Description, IndexDescription
from certa_model.errors import (
    AlreadyExists,
    Cancelled,
    CertaError,
    DataLoss,
    DeadlineExceeded,
    FailedPrecondition,
    Internal,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
)
from certa_model.indexes import TextIndex, VectorIndex
from certa_model.queries import Bool, Boost, Hybrid, Match, MultiMatch, Nearest, Phrase
from certa_model.results import Certificate, Explanation, Highlight, Leg

__all__ = [
    "AlreadyExists",
    "Bool",
    "Boost",
    "Cancelled",
    "CertaError",
    "Certificate",
    "Collection",
    "DataLoss",
    "Database",
    "DeadlineExceeded",
    "Description",
    "Explanation",
    "FailedPrecondition",
    "Files",
    "Highlight",
    "Hits",
    "Hybrid",
    "IndexDescription",
    "Internal",
    "InvalidArgument",
    "Leg",
    "Match",
    "MultiMatch",
    "Nearest",
    "NotFound",
    "PermissionDenied",
    "Phrase",
    "Progress",
    "ResourceExhausted",
    "Snippet",
    "TextIndex",
    "Unauthenticated",
    "Unavailable",
    "VectorIndex",
    "connect",
]
