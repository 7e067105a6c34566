"""A segment's terms: finding one by its text, and building the tables that do so."""

from certa_core.native.bits import low_bits, shift_right
from certa_core.native.compiler import inline, kernel, step
from certa_core.native.layout import Span, i64, u8, u32
from certa_core.native.memory import compare_bytes, load_word
from certa_core.text.analysis.words import decode
from certa_core.text.index.format import ENTRY_SIZE, FIRST_POSTING, TEXT, SegmentIndex

# An odd number near 2**64 divided by the golden ratio, which spreads similar keys well.
_MIXER = 0x9E3779B97F4A7C15 - 2**64

# A signature has a bit for each letter that occurs, and above them the length in code points.
SIGNATURE_LETTERS = 26
SIGNATURE_LONGEST = 63


@inline
def first_bytes(text: Span[u8], start: int, stop: int) -> int:
    """Return up to eight bytes of `text[start:stop]` as one word. `start` may be past `stop`."""
    if start + 8 <= len(text):
        return int(load_word(text, start) & low_bits(8 * max(0, stop - start)))
    word = 0
    for i in range(start, stop):
        word |= text[i] << 8 * (i - start)
    return word


@inline
def _mix(mixed: int, word: int) -> int:
    return int((mixed ^ shift_right(mixed, 32) ^ word) * _MIXER)


@inline
def hash_text(text: Span[u8], start: int, stop: int) -> int:
    """Return 32 bits. Words of up to 16 bytes, which are nearly all, take no branch."""
    mixed = _mix(first_bytes(text, start, stop) * _MIXER, first_bytes(text, start + 8, stop))
    for at in range(start + 16, stop, 8):
        mixed = _mix(mixed, first_bytes(text, at, stop))
    return int(shift_right(mixed, 32))


@inline
def home_slot(hashed: int, slot_count: int) -> int:
    return hashed * slot_count >> 32


@inline
def term_count(index: SegmentIndex) -> int:
    return len(index.terms) // ENTRY_SIZE - 1


@inline
def term_text(index: SegmentIndex, term: int) -> Span[u8]:
    at = ENTRY_SIZE * term + TEXT
    return index.term_text[index.terms[at] : index.terms[at + ENTRY_SIZE]]


@inline
def posting_count(index: SegmentIndex, term: int) -> int:
    at = ENTRY_SIZE * term + FIRST_POSTING
    return index.terms[at + ENTRY_SIZE] - index.terms[at]


@step
def find_term(index: SegmentIndex, text: Span[u8], hashed: int) -> int:
    """Return the number of the term with this text and `hash_text`, or -1."""
    slots = index.slots
    slot = home_slot(hashed, len(slots))
    while slots[slot]:
        found = term_text(index, slots[slot] - 1)
        if len(found) == len(text) and compare_bytes(found, text) == 0:
            return slots[slot] - 1
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return -1


@step
def terms_before(index: SegmentIndex, prefix: Span[u8], inclusive: bool) -> int:
    """Count the terms that sort before `prefix`, and if `inclusive` those that start with it."""
    low, high = 0, term_count(index)
    while low < high:
        middle = (low + high) >> 1
        text = term_text(index, middle)
        if compare_bytes(text[: min(len(text), len(prefix))], prefix) < inclusive:
            low = middle + 1
        else:
            high = middle
    return low


@step
def signature(text: Span[u8]) -> int:
    letters, length, at = 0, 0, 0
    while at < len(text):
        code_point, at = decode(text, at)
        letters |= 1 << code_point % SIGNATURE_LETTERS
        length += 1
    return min(length, SIGNATURE_LONGEST) << SIGNATURE_LETTERS | letters


@kernel
def write_dictionary(index: SegmentIndex) -> None:
    """Fill `slots`, which start as zeros, and `signatures`."""
    slots: Span[u32] = index.slots
    for term in range(term_count(index)):
        text = term_text(index, term)
        index.signatures[term] = signature(text)
        slot = home_slot(hash_text(text, 0, len(text)), len(slots))
        while slots[slot]:
            slot = slot + 1 if slot + 1 < len(slots) else 0
        slots[slot] = term + 1


@kernel
def find_terms(index: SegmentIndex, text: Span[u8], ends: Span[i64], found: Span[i64]) -> None:
    """Look up each `text[ends[i]:ends[i + 1]]`."""
    for i in range(len(found)):
        hashed = hash_text(text, ends[i], ends[i + 1])
        found[i] = find_term(index, text[ends[i] : ends[i + 1]], hashed)
