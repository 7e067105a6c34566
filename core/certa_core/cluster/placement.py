"""Which nodes have which segments, by rendezvous hashing.

Each segment ranks the nodes by a hash of the two ids. So a node that comes or goes changes only the
segments that rank it first, and those of a lost node go to the one that had them as a replica.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xxhash import xxh3_64_intdigest


class Duties(NamedTuple):
    """A node's segments, by their numbers in a snapshot."""

    searched: list[int]
    # Those that it keeps ready in case the nodes ranked above it are lost.
    spare: list[int]


def place(segment_ids: Sequence[str], node_ids: Sequence[str], replicas: int) -> dict[str, Duties]:
    duties = {node: Duties([], []) for node in node_ids}
    for number, segment in enumerate(segment_ids):
        draws = sorted((xxh3_64_intdigest(f"{segment} {node}".encode()), node) for node in node_ids)
        first, *others = (duties[node] for _, node in draws[:replicas])
        first.searched.append(number)
        for other in others:
            other.spare.append(number)
    return duties
