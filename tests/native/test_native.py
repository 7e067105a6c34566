import errno
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import config
from numba.core.caching import IndexDataCacheFile

from certa_core.native.bits import bit_length, count_ones, deposit_bits, lowest_one
from certa_core.native.compiler import kernel, step
from certa_core.native.deadline import should_stop
from certa_core.native.lanes import blend, compress, convert, iota, load, maximum, store, total
from certa_core.native.layout import Span, Struct, f32, i32, i64, u8, u16
from certa_core.native.memory import Arena, stack, take, with_arena
from certa_core.ranking import SegmentKeys, drain, new_top, offer
from certa_model.call import Call


class Part(Struct):
    small: u8
    weight: f32
    values: Span[u16]


class Whole(Struct):
    first: Part
    parts: Span[Part]


@step
def weigh(part):
    found = 0.0
    for value in part.values[1:]:
        found += value * part.weight + part.small
    return found


@kernel
def weigh_all(whole: Whole, more: Span[Part]) -> float:
    copy = stack(Part, 1)
    copy[0] = whole.first
    copy[0].small += 1
    return weigh(copy[0]) + weigh(whole.parts[1]) + weigh(more[0])


def test_structs_reach_nested_memory():
    part = Part(small=3, weight=0.5, values=np.array([9, 65535, 1], np.uint16))
    whole = Whole(first=part, parts=Part.table([Part(), part]))
    assert weigh_all(whole, Part.table([part])) == 3 * (32768 + 6) + 2


@kernel
def item(values: Span[i32], index: int) -> int:
    return values[index]


def test_a_span_refuses_the_wrong_memory():
    with pytest.raises(TypeError):
        item(np.zeros(4, np.int64), 0)
    with pytest.raises(ValueError, match="contiguous"):
        item(np.zeros(4, np.int32)[::2], 0)
    with pytest.raises(TypeError):
        Part(values=np.zeros(4, np.int64))


@pytest.mark.skipif(not config.BOUNDSCHECK, reason="needs NUMBA_BOUNDSCHECK=1")
@pytest.mark.parametrize("index", [-1, 4])
def test_bounds_checking_covers_spans(index):
    with pytest.raises(IndexError):
        item(np.zeros(4, np.int32), index)


@kernel
def fill_arena(arena: Arena, count: int) -> int:
    values = take(arena, i64, count)
    values[count - 1] = count
    return values[count - 1]


def test_an_arena_grows_to_fit():
    assert with_arena(fill_arena, 3) == 3
    assert with_arena(fill_arena, 10_000_000) == 10_000_000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_arena_does_not_ask_for_huge_pages():
    def flags_of(arena):
        inside = False
        with open("/proc/self/smaps") as maps:
            for name, *values in map(str.split, maps):
                if "-" in name:
                    start, end = (int(each, 16) for each in name.split("-"))
                    inside = start <= arena.space.ctypes.data + mmap.PAGESIZE < end
                elif inside and name == "VmFlags:":
                    return values
        return []

    with ThreadPoolExecutor(1) as thread:
        flags = thread.submit(with_arena, flags_of).result()
    # A shared one would be shared with forked children too.
    assert "wr" in flags and not {"hg", "sh"} & set(flags)


def test_a_kernel_runs_though_its_cache_is_full(monkeypatch, caplog):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "load", lambda *_: None)
    monkeypatch.setattr(IndexDataCacheFile, "save", fail)

    @kernel
    def doubled(number: int) -> int:
        return 2 * number

    assert doubled(4) == 8
    assert "No space left" in caplog.text


@kernel
def use_lanes(values: Span[u8], kept: Span[i32], halves: Span[f32]) -> int:
    lanes = convert(load(values, 1, 16), i32)
    large = lanes > 100
    store(kept, 0, compress(lanes + iota(i32, 16), large))
    floats = maximum(blend(large, convert(lanes, f32) / 2, 1), 0.25)
    store(halves, 0, floats)
    halves[16] = total(floats)
    return total(lanes) << 16 | large


@pytest.mark.parametrize("seed", range(5))
def test_lanes_agree_with_numpy(seed):
    values = np.random.default_rng(seed).integers(0, 256, 17, np.uint8)
    kept, halves = np.zeros(16, np.int32), np.zeros(17, np.float32)
    found = use_lanes(values, kept, halves)
    lanes = values[1:].astype(int)
    large = lanes > 100
    assert found == lanes.sum() << 16 | (large << np.arange(16)).sum()
    assert kept[: large.sum()].tolist() == (lanes + np.arange(16))[large].tolist()
    expected = np.where(large, lanes / 2, 1)
    assert halves.tolist() == [*expected, expected.sum()]


@kernel
def use_bits(word: int, places: int) -> tuple[int, int, int, int]:
    return count_ones(word), lowest_one(word), bit_length(word), deposit_bits(word, places)


def test_bit_operations():
    assert use_bits(0, -1) == (0, 64, 0, 0)
    assert use_bits(0b0110, 0b1011_0100) == (2, 1, 3, 0b0011_0000)
    assert use_bits(-1, -(2**63)) == (64, 0, 64, -(2**63))


@kernel
def stops(call: Call) -> bool:
    return should_stop(call)


def test_kernels_see_deadlines_and_cancellation():
    cancelled = Call()
    cancelled.cancel()
    assert [stops(c) for c in (Call(), Call(60), Call(0), cancelled)] == [False, False, True, True]


@kernel
def rank(
    arena: Arena, keys: Span[SegmentKeys], offered: Span[i64], scores: Span[f32], out: Span[i64]
) -> int:
    top = new_top(arena, keys, len(out))
    for i in range(len(offered)):
        offer(top, scores[i], offered[i])
    return drain(top, out, take(arena, i64, len(out)), take(arena, f32, len(out)), 0)


@pytest.mark.parametrize("k", [1, 7, 100])
@pytest.mark.parametrize("strings", [False, True])
def test_top_k_breaks_ties_by_key_across_segments(k, strings):
    rng = np.random.default_rng(k)
    pool = [str(key) if strings else int(key) for key in rng.permutation(60)]
    segments = [sorted(pool[:25]), sorted(pool[25:])]

    def stored(keys):
        if not strings:
            return SegmentKeys(values=np.array(keys))
        text = np.frombuffer("".join(keys).encode(), np.uint8)
        return SegmentKeys(values=np.cumsum([0, *map(len, keys)]), text=text, are_strings=True)

    key_at = {s << 32 | row: key for s in (0, 1) for row, key in enumerate(segments[s])}
    offered, scores = rng.permutation(list(key_at)), rng.integers(-2, 2, 60).astype(np.float32)
    out = np.empty(k, np.int64)
    table = SegmentKeys.table([stored(keys) for keys in segments])
    count = with_arena(rank, table, offered, scores, out)
    expected = sorted(zip(-scores, map(key_at.get, offered), strict=True))[:k]
    assert [key_at[address] for address in out[:count]] == [key for _, key in expected]
