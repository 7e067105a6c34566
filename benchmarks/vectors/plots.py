"""Recall against queries a second."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

# For each contender, (recall, queries a second).
Curves = dict[str, list[tuple[float, float]]]


def plot_curves(title: str, curves: Curves, file: Path) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for (name, points), marker in zip(curves.items(), "os^D", strict=False):
        axes.plot(*zip(*sorted(points), strict=True), marker=marker, markersize=4, label=name)
    axes.set(title=title, xlabel="recall@10", ylabel="queries a second, one core", yscale="log")
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(which="both", alpha=0.25)
    axes.legend()
    file.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None})
