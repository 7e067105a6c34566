"""The stored form of (row, partition) pairs.

Entries lie partition after partition, in blocks of 16 that pay no heed to where a partition ends:

    16 * code_bytes   codes: `unit` bytes of each entry in turn, then the next `unit` of each, ...
    16 * 4            factors: the offset as a bfloat16 in the high half, the scale in the low one
    16 * 4            tags: the row, times 4, plus which of the row's copies this is

A code times its scale stands for the residual r of a row from its centroid c. With the offset
`|r|^2 + 2 c . (scale * code)`, the row's squared distance from a query q is close to
`|q - c|^2 + offset - 2 * scale * (q . code)`. So one table for q serves every partition, and yet
the error grows with `|q - c|`, not with `|q|`.
"""

import numpy as np
from numpy.typing import NDArray

from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, Struct, i32, u8, u32
from certa_core.native.memory import reinterpret
from certa_core.vector.panels import BLOCK

COPY_BITS = 2
TRAILER_BYTES = 8


class Entries(Struct):
    blocks: Span[u8]
    code_bytes: int
    # 1 or 4 for codes that are scanned a block at a time; `code_bytes` to keep each code whole.
    unit: int


def empty_blocks(count: int, code_bytes: int) -> NDArray[np.uint8]:
    return np.zeros((-(-count // BLOCK), BLOCK * (code_bytes + TRAILER_BYTES)), np.uint8)


def tags_of(entries: Entries, count: int) -> NDArray[np.int32]:
    words = BLOCK * (entries.code_bytes + TRAILER_BYTES) // 4
    return np.asarray(entries.blocks).view(np.int32).reshape(-1, words)[:, -BLOCK:].ravel()[:count]


@inline
def block_of(entries: Entries, entry: int) -> Span[u8]:
    size = BLOCK * (entries.code_bytes + TRAILER_BYTES)
    return entries.blocks[(entry >> 4) * size : ((entry >> 4) + 1) * size]


@inline
def trailer_of(entries: Entries, entry: int) -> Span[u32]:
    """Return words of which the entry's factors are the first, and its tag is at BLOCK."""
    return reinterpret(block_of(entries, entry)[BLOCK * entries.code_bytes :], u32)[entry & 15 :]


@inline
def code_of(entries: Entries, entry: int) -> Span[u8]:
    """Return the block from the first byte of an entry's code on."""
    return block_of(entries, entry)[(entry & 15) * entries.unit :]


@step
def _copy_code(source: Entries, entry: int, target: Entries, to: int) -> None:
    old, new = code_of(source, entry), code_of(target, to)
    if source.unit == 1 or target.unit == 1:
        read, write = BLOCK if source.unit == 1 else 1, BLOCK if target.unit == 1 else 1
        for i in range(target.code_bytes):
            new[i * write] = old[i * read]
    else:
        old_words, new_words = reinterpret(old, u32), reinterpret(new, u32)
        read, write = BLOCK if source.unit == 4 else 1, BLOCK if target.unit == 4 else 1
        for i in range(target.code_bytes >> 2):
            new_words[i * write] = old_words[i * read]


@kernel
def gather_entries(
    sources: Span[Entries], origins: Span[i32], places: Span[i32], tags: Span[i32], target: Entries
) -> None:
    """Make entry i of `target` a copy of entry `places[i]` of source `origins[i]`, retagged."""
    for i in range(len(places)):
        source, trailer = sources[origins[i]], trailer_of(target, i)
        _copy_code(source, places[i], target, i)
        trailer[0], trailer[BLOCK] = trailer_of(source, places[i])[0], tags[i]
