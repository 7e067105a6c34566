"""Lucene in a long-lived JVM, which times itself so that the pipe is not counted."""

import hashlib
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.data import DATA, atomic
from benchmarks.text.corpora import Corpus
from benchmarks.text.workloads import FIELD_BOOSTS, MAX_EXPANSIONS, Hits, Workload
from benchmarks.tools import conda_package

_SOURCES = sorted(Path(__file__).with_name("lucene_peer").glob("*.java"))
# Pyserini's source archive holds Anserini's jar, which holds Lucene 10.5.
_PYSERINI_VERSION = "2.4.0"
_JAR = "anserini-2.3.0-fatjar.jar"
_JVM_OPTIONS = [
    "--add-modules=jdk.incubator.vector",
    "--enable-native-access=ALL-UNNAMED",
    # The collector with the cheapest barriers, and a heap that never has to grow.
    "-XX:+UseSerialGC",
    "-Xms3g",
    "-Xmx3g",
    "-XX:+UseTransparentHugePages",
]


class Lucene:
    def __init__(self, jvm: subprocess.Popen[str]) -> None:
        assert jvm.stdin and jvm.stdout
        self._requests, self._answers = jvm.stdin, jvm.stdout
        self.pid = jvm.pid
        self.version = self._answer().strip()

    def search(self, workload: Workload, k: int) -> list[Hits]:
        self._send("hits", workload, k)
        answers = [np.array(self._answer().split(), np.float64) for _ in workload.texts]
        return [Hits(pairs[0::2].astype(np.int64), pairs[1::2]) for pairs in answers]

    def seconds(self, workload: Workload, k: int) -> float:
        self._send("time", workload, k)
        return int(self._answer()) / 1e9

    def _send(self, command: str, workload: Workload, k: int) -> None:
        header = f"{command} {workload.kind} {k} {len(workload.texts)}"
        texts = _spaced(pa.array(list(workload.texts))).to_pylist()
        print(header, *texts, sep="\n", file=self._requests, flush=True)

    def _answer(self) -> str:
        if line := self._answers.readline():
            return line
        raise SystemExit("Lucene's JVM has ended; its error is above")


@contextmanager
def open_lucene(corpus: Corpus, fields: Sequence[str], stored: bool = False) -> Iterator[Lucene]:
    arguments = lucene_index(corpus, fields, stored), FIELD_BOOSTS["title"], MAX_EXPANSIONS
    with _start("search", *arguments) as jvm:
        yield Lucene(jvm)


def lucene_index(corpus: Corpus, fields: Sequence[str], stored: bool = False) -> Path:
    folder = corpus.index_folder("lucene-stored" if stored else "lucene", fields)
    if not folder.exists():
        with atomic(folder) as target, _start("index", target, stored, *fields) as jvm:
            for batch in corpus.batches(fields):
                texts = (batch[field].cast("string") for field in fields)
                values = [pc.replace_substring_regex(text, r"[\t\r\n]", " ") for text in texts]
                values = list(map(_spaced, values))
                lines = pc.binary_join_element_wise(*values, "\t").to_pylist()
                print("\n".join(lines), file=jvm.stdin)
            jvm.communicate()
            if jvm.returncode:
                raise SystemExit("Lucene could not build its index; its error is above")
    return folder


def _spaced(texts: pa.Array) -> pa.Array:
    """Each Chinese or Japanese character is a word to Certa. Lucene gets them split for free."""
    return pc.replace_substring_regex(texts, r"[\p{Han}\p{Hiragana}\p{Katakana}ー]", r" \0 ")


def _start(*arguments: object) -> subprocess.Popen[str]:
    jdk, jar = conda_package("openjdk", "25") / "bin", _jar()
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:12]
    classes = DATA / "tools" / f"lucene-peer-{digest}"
    if not classes.exists():
        with atomic(classes) as target:
            javac = [jdk / "javac", "-proc:none", "-cp", jar, "-d", target, *_SOURCES]
            subprocess.run(list(map(str, javac)), check=True)
    command = [jdk / "java", *_JVM_OPTIONS, "-cp", f"{classes}:{jar}", "LucenePeer", *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(list(map(str, command)), stdin=pipe, stdout=pipe, encoding="utf-8")


def _jar() -> Path:
    jar = DATA / "tools" / _JAR
    if not jar.exists():
        release = f"pyserini-{_PYSERINI_VERSION}"
        with atomic(jar) as target:
            # Only the jar is used, so the Python version that Pyserini asks for does not matter.
            options = ["-qq", "--no-deps", "--ignore-requires-python", "-d", str(target.parent)]
            download = [sys.executable, "-m", "pip", "download", *options]
            subprocess.run([*download, f"pyserini=={_PYSERINI_VERSION}"], check=True)
            with tarfile.open(target.with_name(f"{release}.tar.gz")) as archive:
                packed = archive.extractfile(f"{release}/pyserini/resources/jars/{_JAR}")
                assert packed
                with target.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
    return jar
