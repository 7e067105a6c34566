"""The report as one HTML page, with its plots drawn in SVG. It loads nothing and runs no script."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from certa_client.loadtest.summary import Json
from certa_client.loadtest.tables import legend, number, result_tables, settings_table, verdict

Point = tuple[float, float]
Tick = tuple[float, str]

# The area inside a plot's axes, in the units of the template's viewBox.
_WIDTH, _HEIGHT = 480, 200


class Line(NamedTuple):
    variant: str
    points: Sequence[Point]
    dashed: bool = False


class Plot(NamedTuple):
    title: str
    x_label: str
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    lines: Sequence[Line]


def render_page(report: Json) -> str:
    loader = PackageLoader("certa_client.loadtest", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    plots = [_throughput(report), _latency(report), _distribution(report), _errors(report)]
    return templates.get_template("page.html").render(
        report=report,
        verdict=verdict(report),
        legend=legend(report),
        plots=[plot for plot in plots if plot],
        tables=[*result_tables(report), settings_table(report)],
        width=_WIDTH,
        height=_HEIGHT,
    )


def _throughput(report: Json) -> Plot | None:
    return _over_time(report, "Queries a second", _timelines(report, lambda point: point["qps"]))


def _latency(report: Json) -> Plot | None:
    def lines(percentile: str) -> list[Line]:
        return _timelines(report, lambda point: (point["latency_ms"] or {}).get(percentile))

    medians = [line._replace(dashed=True) for line in lines("p50")]
    return _over_time(report, "Latency in ms: p99, and p50 dashed", lines("p99") + medians)


def _errors(report: Json) -> Plot | None:
    lines = _timelines(report, lambda point: 100 * point["errors"] / max(1, point["calls"]))
    return _over_time(report, "Failed calls, in percent", lines)


def _distribution(report: Json) -> Plot | None:
    """Each further nine of the percentile gets the same width, which spreads the tail out."""

    def nines(percentile: float) -> float:
        return 2 - math.log10(100 - percentile)

    lines = [
        Line(name, [(nines(percentile), ms) for percentile, ms in variant["latency_curve_ms"]])
        for name, variant in report["variants"].items()
    ]
    furthest = max((x for line in lines for x, _ in line.points), default=0)
    shown = [p for p in (50, 90, 99, 99.9, 99.99) if nines(p) < furthest + 0.999]
    ticks = [(nines(percentile), f"{percentile:g}") for percentile in shown]
    return _plot("Latency in ms, by percentile", "percentile", ticks, lines)


def _timelines(report: Json, value: Callable[[Json], float | None]) -> list[Line]:
    return [
        Line(
            block["variant"],
            [(p["at"], y) for p in block["timeline"] if (y := value(p)) is not None],
        )
        for block in report["blocks"]
    ]


def _over_time(report: Json, title: str, lines: Sequence[Line]) -> Plot | None:
    last = report["blocks"][-1]["timeline"][-1]["at"]
    return _plot(title, "seconds", _round_ticks(last), lines)


def _plot(title: str, x_label: str, x_ticks: Sequence[Tick], lines: Sequence[Line]) -> Plot | None:
    """Scale the ticks and lines to the plot's area. A plot of nothing but zeros is left out."""
    highest = max((y for line in lines for _, y in line.points), default=0)
    if not highest:
        return None
    y_ticks = _round_ticks(highest)

    def across(x: float) -> float:
        return round(x / x_ticks[-1][0] * _WIDTH, 1)

    def down(y: float) -> float:
        return round((1 - y / y_ticks[-1][0]) * _HEIGHT, 1)

    return Plot(
        title,
        x_label,
        [(across(x), label) for x, label in x_ticks],
        [(down(y), label) for y, label in y_ticks],
        [line._replace(points=[(across(x), down(y)) for x, y in line.points]) for line in lines],
    )


def _round_ticks(highest: float) -> list[Tick]:
    """Return up to six steps of 1, 2 or 5 times a power of ten, from zero to past `highest`."""
    power = 10 ** math.floor(math.log10(highest / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= highest)
    return [(n * step, number(n * step)) for n in range(math.ceil(highest / step) + 1)]
