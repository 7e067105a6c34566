"""Which segments to merge.

Segments of like size form a tier, and a tier that fills up becomes one segment of the next. So a
row is rewritten once per tier, and a search meets only a few segments in each.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from certa_core.store.load import fits
from certa_core.store.segment import UNSTORED_INDEX_BYTES, Member

_FANOUT = 4
# A small write rewrites segments of this size along with its own rows: they share a few disk
# blocks, and one more segment would cost every search something.
_ABSORBED_BYTES = 8 << 10
_ABSORBED_ROWS = 8
# A merge of segments under this size takes some milliseconds, and never queues behind a long one.
_QUICK_BYTES = 2 << 20
_MOST_DELETED_SHARE = 0.25


def absorbable(members: Iterable[Member], written_bytes: int) -> list[Member]:
    """Choose the segments that a small write takes into its own."""
    chosen = []
    for member in filter(_is_open_ended, members):
        written_bytes += member.live_bytes
        if written_bytes > UNSTORED_INDEX_BYTES:
            break
        chosen.append(member)
    return chosen


def suits_manifest(members: Iterable[Member], row_count: int, value_bytes: int) -> bool:
    """Say whether a new segment should have no file, since the next small write will absorb it."""
    is_only = not any(member.segment.rows.entry.inline for member in members)
    return is_only and _will_be_absorbed(row_count, value_bytes)


def next_merge(members: Sequence[Member], quick: bool) -> list[Member]:
    """Choose segments to merge in the background, from the small ones or from the rest."""
    tiers = defaultdict[int, list[Member]](list)
    for member in members:
        if (member.live_bytes < _QUICK_BYTES) == quick:
            tiers[_tier(member)].append(member)
    for _, tier in sorted(tiers.items()):
        if len(tier) >= _FANOUT and len(group := _packed(tier)[0]) > 1:
            return group
    for member in members:
        stored_bytes = member.segment.rows.entry.value_bytes
        if (stored_bytes < _QUICK_BYTES) == quick and _is_wasteful(member):
            return [member]
    return []


def full_merges(members: Sequence[Member]) -> list[list[Member]]:
    """Choose the merges that leave the fewest segments and no deleted rows."""
    groups = _packed(members)
    return [group for group in groups if len(group) > 1 or group[0].deletions.live is not None]


def _is_open_ended(member: Member) -> bool:
    return _will_be_absorbed(member.segment.row_count, member.segment.rows.entry.value_bytes)


def _will_be_absorbed(row_count: int, value_bytes: int) -> bool:
    few = row_count < _ABSORBED_ROWS
    return value_bytes <= (UNSTORED_INDEX_BYTES // 2 if few else _ABSORBED_BYTES)


def _is_wasteful(member: Member) -> bool:
    deleted = 1 - member.deletions.live_count / member.segment.row_count
    return deleted > _MOST_DELETED_SHARE and not _is_open_ended(member)


def _tier(member: Member) -> int:
    if _is_open_ended(member):
        return -1
    return int(math.log(max(1, member.live_bytes / _ABSORBED_BYTES), _FANOUT))


def _packed(members: Sequence[Member]) -> list[list[Member]]:
    """Group segments, smallest first, so that each group fits one segment."""
    groups: list[list[Member]] = []
    for member in sorted(members, key=lambda member: member.live_bytes):
        if groups and _fit_together([*groups[-1], member]):
            groups[-1].append(member)
        else:
            groups.append([member])
    return groups


def _fit_together(members: Sequence[Member]) -> bool:
    # Deleted rows may have been the short ones, so the text is counted whole.
    return fits(
        sum(member.deletions.live_count for member in members),
        sum(member.live_bytes for member in members),
        sum(member.segment.rows.entry.text_bytes for member in members),
    )
