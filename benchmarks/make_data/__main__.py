"""Build the benchmark data: `python -m benchmarks.make_data`. What exists is skipped."""

import time

from benchmarks.data import DATA, atomic
from benchmarks.make_data.corpus import make_corpus, make_translations
from benchmarks.make_data.queries import make_queries
from benchmarks.make_data.sources import make_sources
from benchmarks.make_data.vectors import make_fashion_mnist, make_passages, make_word_vectors

# Each may read those before it.
STEPS = {
    "sources": make_sources,
    "corpus.parquet": make_corpus,
    "translations.parquet": make_translations,
    "queries": make_queries,
    "vectors/passages": make_passages,
    "vectors/fashion-mnist": make_fashion_mnist,
    "vectors/word-vectors": make_word_vectors,
}

if __name__ == "__main__":
    for path, make in STEPS.items():
        if not (DATA / path).exists():
            start = time.monotonic()
            with atomic(DATA / path) as target:
                make(target)
            print(f"{DATA / path}: {time.monotonic() - start:.0f} s", flush=True)
