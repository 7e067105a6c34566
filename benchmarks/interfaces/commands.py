"""The `certa` command that does the same as a call of the client."""

from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from certa_client import TextIndex


def command_for(method: str, call: dict[str, Any], target: str, scratch: Path) -> list[str]:
    """Return its arguments. Rows go into a file in `scratch`, which holds the server's `data`."""
    if method in ("check", "backup", "restore"):
        copy = [] if method == "check" else [str(scratch / "backup")]
        folder = scratch / ("restored" if method == "restore" else "data")
        return [method, *copy, "--target", str(folder)]
    if "data" in call:
        pq.write_table(call["data"], scratch / "rows.parquet")
    return [*_words(method, call, str(scratch / "rows.parquet")), "--target", target]


def _words(method: str, call: dict[str, Any], rows: str) -> list[str]:
    match method:
        case "create_collection":
            return ["load", "shop", rows, "--key", call["key"], *_index_flags(*call["indexes"])]
        case "upsert" | "update":
            return ["load", "shop", rows, *["--update"] * (method == "update")]
        case "create_index":
            return ["create-index", "shop", *_index_flags(call["index"])]
        case "drop_index":
            return ["drop-index", "shop", call["column"]]
        case "list_collections":
            return ["list"]
        case "drop_collection":
            return ["drop", "shop", "--yes"]
        case "set_alias":
            return ["alias", call["alias"], call["collection"]]
        case "drop_alias":
            return ["alias", "--drop", call["alias"]]
    words = [method, "shop", *map(str, call.get("keys", ()))]
    if "query" in call:
        words += [" ".join(f"body:{word}" for word in call["query"].text.split())]
    if "where" in call:
        words += ["--where", call["where"]]
    return words + [word for name in call.get("select", ()) for word in ("--select", name)]


def _index_flags(*indexes: Any) -> list[str]:
    flags: list[str] = []
    for index in indexes:
        is_text = isinstance(index, TextIndex)
        flags += ["--text", index.column] if is_text else ["--vector", f"{index.column}:cosine"]
    return flags
