"""The small language that kernels are written in: numba, over raw memory.

numba's arrays are reference-counted, slow to compile and cannot be kept in one another. Kernels
here use `Span` (a pointer and a length) and `Struct` (a pointer to named fields) instead, so one
call can reach any number of mapped segments, and a small step costs nothing to call.

    class Postings(Struct):
        docs: Span[u32]
        weight: f32

    @inline
    def last_doc(postings: Postings) -> int:
        return postings.docs[len(postings.docs) - 1]

    @kernel
    def last_docs(lists: Span[Postings], out: Span[i64]) -> None:
        for i in range(len(lists)):
            out[i] = last_doc(lists[i])

    last_docs(Postings.table([Postings(docs=array, weight=1.5)]), np.empty(1, np.int64))

Kernels never allocate: they get `stack` buffers, or take from an `Arena`. Under
NUMBA_BOUNDSCHECK=1 every access through a Span is checked, vector loads included.
"""
