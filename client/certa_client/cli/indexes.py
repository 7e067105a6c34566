"""Index definitions, as flags and as text."""

import dataclasses
import json
import os
from collections.abc import Sequence
from functools import wraps
from typing import Any

import click

from certa_client.cli.options import Command, options
from certa_client.embedding import DEFAULT_MODEL
from certa_model.errors import unknown
from certa_model.indexes import Index, TextIndex, VectorIndex


def indexing(command: Command) -> Command:
    """Give a command `indexes`."""

    @options(
        click.option(
            "--text",
            multiple=True,
            metavar="COLUMN[:LANGUAGE]",
            help="Index a column's words. More options follow as :NAME=VALUE, such as :k1=0.9.",
        ),
        click.option(
            "--vector",
            multiple=True,
            metavar="COLUMN[:METRIC]",
            help="Index vectors by l2, cosine or dot. More options follow, such as :quantizer=sq.",
        ),
        click.option(
            "--embed",
            multiple=True,
            metavar="COLUMN",
            help="Embed a text column into COLUMN_embedding, for --semantic and --hybrid searches.",
        ),
        click.option(
            "--model",
            default=DEFAULT_MODEL,
            show_default=True,
            help="The ONNX model for --embed: a name on Hugging Face, or a folder.",
        ),
    )
    @wraps(command)
    def run(
        text: Sequence[str], vector: Sequence[str], embed: Sequence[str], model: str, **given: Any
    ) -> None:
        model = os.path.abspath(model) if os.path.isdir(model) else model
        indexes = [
            *(_parse(TextIndex, "language", flag) for flag in text),
            *(_parse(VectorIndex, "metric", flag) for flag in vector),
            *(
                VectorIndex(f"{name}_embedding", "cosine", model=model, source=name)
                for name in embed
            ),
        ]
        command(indexes=indexes, **given)

    return run


def summary(index: Index) -> str:
    """Name an index's kind and whatever differs from the defaults."""
    plain = type(index)(index.column)
    changed = [
        f"{field.name}={value}"
        for field in dataclasses.fields(index)
        if (value := getattr(index, field.name)) != getattr(plain, field.name) and value != []
    ]
    return ", ".join(["text" if isinstance(index, TextIndex) else "vector", *changed])


def _parse(kind: type[TextIndex] | type[VectorIndex], unnamed: str, flag: str) -> Index:
    column, *parts = flag.split(":")
    known = [field.name for field in dataclasses.fields(kind)[1:]]
    settings: dict[str, Any] = {}
    for part in parts:
        name, _, text = part.partition("=") if "=" in part else (unnamed, "", part)
        if name not in known:
            raise click.UsageError(unknown("index option", name, known))
        try:
            settings[name] = json.loads(text)
        except ValueError:
            settings[name] = text
    return kind(column, **settings)
