"""The stored index against its rows: every posting, position and bound."""

import hashlib
import random
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from certa_core.native.compiler import kernel
from certa_core.native.layout import Span, f32, i64
from certa_core.native.memory import Arena, take, with_arena
from certa_core.snapshot import BuildJob
from certa_core.text import build
from certa_core.text.bm25 import Norms, norms_for
from certa_core.text.index import threads
from certa_core.text.index.format import GROUP_POSTINGS, LARGE, VERSION, SegmentIndex
from certa_core.text.index.positions import position_at, seek_positions
from certa_core.text.index.postings import Postings, frequency_at, locate, open_postings
from certa_model.call import Call
from certa_model.indexes import TextIndex
from tests.oracle import words
from tests.text import corpora


@kernel
def read_term(
    arena: Arena,
    index: SegmentIndex,
    term: int,
    norms: Norms,
    average: float,
    bounds: Span[f32],
    out: Span[i64],
) -> int:
    """Ask for every doc, and write (doc, position) for each occurrence."""
    postings = take(arena, Postings, 1)[0]
    postings.index, postings.weight = index, 1
    open_postings(arena, postings, term, norms, average)
    for zone in range(index.zone_count):
        bounds[zone] = postings.bounds[zone]
    count = 0
    for doc in range(index.doc_count + 1):
        found, at = locate(postings, doc)
        if found:
            bit, width = seek_positions(index, postings.first + at)
            for i in range(frequency_at(index, postings.first + at)):
                out[count] = doc
                out[count + 1] = position_at(index.positions, bit + i * width, width)
                count += 2
    return count


def built(texts):
    column = pa.chunked_array(
        [texts[i : i + 1024] for i in range(0, len(texts), 1024)], "large_string"
    )
    return build(TextIndex("body"), BuildJob(column, (), (), None, Call()))


@pytest.fixture(scope="module")
def texts():
    rng = random.Random(11)
    # One length class that all have a word, which crowds its buckets.
    crowd = ["crowded " + corpora.text(rng, 30) for _ in range(150)]
    return [row["body"] for row in corpora.rows(rng, 7000)] + crowd


def occurrences_by_term(texts, data):
    found = defaultdict(list)
    for text, doc in zip(texts, data.arrays["docs"].tolist(), strict=True):
        for position, word in enumerate(words(text)):
            found[word].append((doc, position))
    return [sorted(found[word]) for word in sorted(found)]


@pytest.mark.parametrize("average", [1.5, 12, 400])
def test_seeking_finds_every_occurrence_under_a_bound_that_holds(texts, average):
    data = built(texts)
    index = SegmentIndex(**data.meta["shape"], **data.arrays)
    assert len(data.arrays["large_postings"]) and index.zone_count > 8
    bounds, out = np.zeros(64, np.float32), np.empty(2 * data.meta["total_length"], np.int64)
    lengths = data.arrays["lengths"].repeat(1 << index.group_shift)
    for term, expected in enumerate(occurrences_by_term(texts, data)):
        count = with_arena(
            read_term, index, term, norms_for(1.2, 0.75, average), average, bounds, out
        )
        assert np.array_equal(out[:count].reshape(-1, 2), expected)
        docs, frequencies = np.unique(out[:count:2], return_counts=True)
        scores = frequencies / (frequencies + 1.2 * (0.25 + 0.75 * lengths[docs] / average))
        assert (scores <= bounds[docs >> index.zone_shift] * (1 + 1e-6)).all()


def test_decoding_whole_groups_gives_the_same_positions(texts):
    """A reader written from the format's description alone."""
    data = built(texts)
    arrays = data.arrays
    frequencies = arrays["frequencies"].astype(int)
    assert (frequencies[arrays["large_postings"]] == LARGE).all()
    frequencies[arrays["large_postings"]] = arrays["large_frequencies"]
    bits = np.unpackbits(arrays["positions"], bitorder="little")
    decoded = []
    for number, group in enumerate(arrays["position_groups"].tolist()):
        start, width = 8 * (group >> 8), group & 0xFF
        count = frequencies[number * GROUP_POSTINGS :][:GROUP_POSTINGS].sum()
        packed = bits[start : start + count * width].reshape(count, width)
        decoded += (packed @ (1 << np.arange(width))).tolist()
    assert decoded == [
        position for term in occurrences_by_term(texts, data) for _, position in term
    ]


def test_other_bytes_need_another_version():
    """Stored indexes of the same VERSION are trusted, and with another hash would find nothing."""
    arrays = built([f"Café {'x' * (i % 40)} w{i % 9} {i}" for i in range(3000)]).arrays
    digest = hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays)))
    assert (VERSION, digest.hexdigest()[:12]) == (2, "014ca5743c82")


def test_threads_build_the_same_bytes(texts, monkeypatch):
    # Enough distinct words to outgrow the first table.
    texts = texts + [" ".join(f"{'w' * (j % 20)}{i}x{j}" for j in range(100)) for i in range(1500)]
    alone = built(texts)
    monkeypatch.setattr(threads, "TOKENS_PER_THREAD", 1000)
    monkeypatch.setattr(threads.os, "cpu_count", lambda: 3)
    shared = built(texts)
    assert len(alone.arrays["terms"]) // 3 - 1 == len({w for text in texts for w in words(text)})
    assert shared.meta == alone.meta
    for name, array in alone.arrays.items():
        assert np.array_equal(shared.arrays[name], array), name
