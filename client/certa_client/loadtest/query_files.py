"""Reading the frozen queries: plain text, JSON lines, or vectors in a .npy file."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from certa_client.cli.queries import parse_query
from certa_model.errors import InvalidArgument
from certa_model.queries import Match, MultiMatch, Nearest, Operator, Phrase, Query, check_query

TEXT_FORMS = "string", "or", "and", "phrase"


def read_queries(
    paths: Sequence[Path], text_form: str, fields: Sequence[str], vector_field: str | None
) -> list[Query]:
    from_text = _text_reader(text_form, fields)
    queries: list[Query] = []
    for path in paths:
        suffix = path.suffix.lower()
        try:
            if suffix == ".npy":
                found = _read_vectors(path, vector_field)
            else:
                found = _read_lines(
                    path, parse_query if suffix in (".jsonl", ".ndjson") else from_text
                )
        except (OSError, ValueError, EOFError, InvalidArgument) as error:
            raise InvalidArgument(f"{path}: {error}") from error
        if not found:
            raise InvalidArgument(f"{path} holds no queries")
        queries += found
    return queries


def _read_lines(path: Path, parse: Callable[[str], Query]) -> list[Query]:
    queries = []
    for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), start=1):
        if line.strip():
            try:
                queries.append(parse(line.strip()))
                check_query(queries[-1])
            except InvalidArgument as error:
                raise InvalidArgument(f"line {number}: {error}") from error
    return queries


def _read_vectors(path: Path, field: str | None) -> list[Query]:
    if field is None:
        raise InvalidArgument("name the column that these vectors search with --vector-field")
    vectors = np.load(path, allow_pickle=False)
    if vectors.ndim != 2:
        raise InvalidArgument(f"expected a vector in each row, but its shape is {vectors.shape}")
    return [Nearest(vector, field) for vector in vectors.astype(np.float32)]


def _text_reader(form: str, fields: Sequence[str]) -> Callable[[str], Query]:
    if form == "string":
        if fields:
            raise InvalidArgument("--field needs --as or, --as and or --as phrase")
        return str
    if form == "phrase":
        if len(fields) != 1:
            raise InvalidArgument("--as phrase needs exactly one --field")
        return lambda text: Phrase(text, fields[0])
    if not fields:
        raise InvalidArgument(f"--as {form} needs a --field")
    operator: Operator = "and" if form == "and" else "or"
    if len(fields) == 1:
        return lambda text: Match(text, fields[0], operator)
    return lambda text: MultiMatch(text, list(fields), operator)
