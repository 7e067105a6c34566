"""Finds passages for a language model: by words and by meaning, and at most two per document.

It needs the `embed` extra, and downloads a 90 MB model the first time.
Run: python examples/retrieval.py [QUESTION]
"""

import inspect
import sys
from collections.abc import Iterator
from importlib import import_module
from tempfile import TemporaryDirectory

from certa_client import Hybrid, Match, Nearest, TextIndex, VectorIndex, connect

MODULES = ["csv", "getpass", "gzip", "heapq", "secrets", "shutil", "tempfile", "textwrap"]


def passages() -> Iterator[dict[str, str]]:
    """Stand in for your documents, cut into chunks: here a module, and each of its functions."""
    for name in MODULES:
        module = import_module(name)
        for member in module.__all__:
            value = getattr(module, member)
            if inspect.isroutine(value) and (text := inspect.getdoc(value)):
                yield {"id": f"{name}.{member}", "document": name, "text": " ".join(text.split())}


def main(question: str = "How do I find out how much free space a disk has?") -> None:
    with TemporaryDirectory() as folder, connect(folder) as db:
        chunks = db.create_collection(
            "chunks",
            passages(),
            key="id",
            indexes=[
                TextIndex("text", "english"),
                VectorIndex("meaning", "cosine", model="Xenova/all-MiniLM-L6-v2", source="text"),
            ],
        )
        query = Hybrid([Match(question, "text"), Nearest(question, "meaning")])
        hits = chunks.search(query, k=4, group_by="document", group_size=2)
    print("Answer from these passages alone, and cite them.\n")
    for hit in hits:
        print(f"[{hit['id']}] {hit['text'][:400]}\n")
    print(f"Question: {question}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
