"""The report's tables, which the terminal and the HTML page both show."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from certa_client.loadtest.summary import Json
from certa_model.results import Certificate


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    # The first columns hold words, and the rest hold figures.
    text_columns: int = 1


def result_tables(report: Json) -> list[Table]:
    variants = report["variants"]
    tables = [
        _results(variants),
        _blocks(report),
        _failures(variants),
        _census(variants),
        _cpu(variants),
    ]
    return [table for table in tables if table.rows]


def settings_table(report: Json) -> Table:
    each = [variant["settings"] for variant in report["variants"].values()]
    rows = [[name, *(_setting(settings[name]) for settings in each)] for name in each[0]]
    return Table("Settings", ["", *report["variants"]], rows, text_columns=3)


def legend(report: Json) -> dict[str, str]:
    """Describe each variant by its target, and by the settings in which it differs."""
    parts = {name: [variant["settings"]["target"]] for name, variant in report["variants"].items()}
    for setting, *values in settings_table(report).rows:
        if len(set(values)) > 1 and setting not in ("target", "metrics"):
            for own, value in zip(parts.values(), values, strict=True):
                own.append(f"no {setting}" if value == "-" else f"{setting} {value}")
    return {name: ", ".join(own) for name, own in parts.items()}


def verdict(report: Json) -> str:
    """Say in a sentence or two what the test found."""
    variants = report["variants"]
    sentences = []
    for name, variant in variants.items():
        latency = variant["latency_ms"]
        tail = f"p99 {number(latency['p99'])} ms" if latency else "no call succeeded"
        sentences.append(
            f"{name}: {number(variant['qps'])} queries a second, {tail}, "
            f"{variant['errors']:,} of {variant['calls']:,} calls failed."
        )
    if len(variants) == 2 and all(variant["qps"] for variant in variants.values()):
        a, b = variants.values()
        speed, p99 = b["qps"] / a["qps"], b["latency_ms"]["p99"] / a["latency_ms"]["p99"]
        sentences.append(f"B has {speed:.2f}x the throughput of A and {p99:.2f}x its p99.")
    return " ".join(sentences)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


_FIGURES = ["Calls", "Errors", "QPS", "p50 ms", "p95 ms", "p99 ms", "Max ms"]


def _figures(figures: Json, rate: str = "qps") -> list[str]:
    latency = figures["latency_ms"]
    return [
        f"{figures['calls']:,}",
        f"{figures['errors']:,}",
        number(figures[rate]),
        *(map(number, latency.values()) if latency else ["-"] * 4),
    ]


def _results(variants: Mapping[str, Json]) -> Table:
    def rows(name: str, variant: Json) -> Iterator[list[str]]:
        yield [name, *_figures(variant)]
        if len(variant["kinds"]) > 1:
            for kind, figures in variant["kinds"].items():
                rate = "calls_per_second" if kind == "write" else "qps"
                yield [f"{name} {kind}", *_figures(figures, rate)]

    every = [row for name, variant in variants.items() for row in rows(name, variant)]
    return Table("Results", ["", *_FIGURES], every)


def _blocks(report: Json) -> Table:
    blocks = report["blocks"] if len(report["blocks"]) > 1 else []
    rows = [[f"{n}. {block['variant']}", *_figures(block)] for n, block in enumerate(blocks, 1)]
    return Table("Blocks, in the order run", ["", *_FIGURES], rows)


def _failures(variants: Mapping[str, Json]) -> Table:
    rows = [
        [name, code, failure["example"], f"{failure['count']:,}"]
        for name, variant in variants.items()
        for code, failure in variant["failures"].items()
    ]
    return Table("Errors", ["", "Kind", "Example", "Calls"], rows, text_columns=3)


def _census(variants: Mapping[str, Json]) -> Table:
    rows = [
        [name, *(f"{count:,}" for count in variant["certificate"].values())]
        for name, variant in variants.items()
        if variant["certificate"]
    ]
    return Table(
        "Certificate census, from /metrics", ["", *map(str.title, Certificate._fields)], rows
    )


def _cpu(variants: Mapping[str, Json]) -> Table:
    rows = []
    for name, variant in variants.items():
        server = variant["server_cores"]
        of_server = [f"{server:.2f}", number(variant["qps"] / server)] if server else ["-", "-"]
        rows.append([name, f"{variant['client_cores']:.2f}", *of_server])
    return Table("Processor use", ["", "Client cores", "Server cores", "QPS per server core"], rows)


def _setting(value: object) -> str:
    text = ", ".join(value) if isinstance(value, list | tuple) else value
    return "-" if text in (None, "") else str(text)
