"""What kernels know of a query: the nodes that Python plans, and a leaf once bound to terms."""

from certa_core.native.layout import Span, Struct, f32, i32, u8
from certa_core.text.opened import Field

# A LEAF is the words of one field. SUM is a Bool or a Boost, BEST is a MultiMatch, and COMBINE is
# one word counted over several fields.
LEAF, SUM, BEST, COMBINE = range(4)
# How a node counts in its parent.
MUST, SHOULD, MUST_NOT, NEGATIVE = range(4)
AUTO_FUZZINESS = 3


class Node(Struct):
    """Nodes come after their children, so the root is last."""

    kind: int
    boost: f32
    # How many SHOULD children, or words of a leaf, have to match.
    minimum: int

    # Places among the nodes, or -1.
    parent: int
    first_child: int
    next_sibling: int
    # The BEST or COMBINE that a leaf is a field of. Any other leaf, and those two, are their own.
    # A SUM has none.
    unit: int
    child_count: int
    role: int
    # Whether a match of this node can make the root match.
    is_positive: bool
    # Multiplies a NEGATIVE node's score, or the frequencies of a COMBINE's leaf.
    scale: f32

    # The rest describe a leaf.
    field: int
    needs_all: bool
    is_phrase: bool
    slop: int
    fuzziness: int
    prefix_length: int
    max_expansions: int
    lexicographic: bool
    ends_in_prefix: bool
    # Leaves the weight to the COMBINE above, which knows the word in every field.
    unweighted: bool
    wand_factor: float


class Term(Struct):
    text: Span[u8]
    # Live rows, over all segments.
    df: int
    edits: int
    weight: f32
    # Its number in each segment, or -1.
    numbers: Span[i32]


class Word(Struct):
    """One distinct word of a leaf."""

    text: Span[u8]
    hashed: int
    is_prefix: bool
    repeats: int
    # Its place among the distinct words, as they were typed.
    place: int
    # The live terms that stand for it, and the greatest df among them.
    terms: Span[Term]
    df: int


class Slot(Struct):
    """A word of a phrase, `offset` positions after the first."""

    word: int
    offset: int


class Clause(Struct):
    node: Node
    field: Field
    # Rarest first. Those that no live row has are left out, or all if nothing can match.
    words: Span[Word]
    slots: Span[Slot]
