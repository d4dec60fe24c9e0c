"""Tables in Markdown, and the chart."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from .inference import TITLES

Results = Mapping[str, Mapping[str, float]]
"""Milliseconds by model and runtime."""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def figure(value: float | None) -> str:
    """Three significant digits, or more for a large number."""
    return "" if value is None else f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _ratios(times: Mapping[str, float]) -> list[float | None]:
    """How many times faster irconv is than OpenCV, and than the fastest of the others."""
    fastest = min((ms for runtime, ms in times.items() if runtime != "irconv"), default=None)
    return [ms and ms / times["irconv"] for ms in (times.get("opencv"), fastest)]


def _runtimes(results: Results) -> list[str]:
    return [runtime for runtime in TITLES if any(runtime in times for times in results.values())]


def inference_table(results: Results) -> str:
    runtimes, ratios = _runtimes(results), list(map(_ratios, results.values()))
    columns = [list(filter(None, column)) for column in zip(*ratios, strict=True)]
    means = [geometric_mean(column) if column else None for column in columns]
    rows = [
        [
            name,
            *(figure(times.get(runtime)) for runtime in runtimes),
            *(f"{r:.2f}" if r else "" for r in own),
        ]
        for (name, times), own in zip(
            [*results.items(), ("Geometric mean", {})], [*ratios, means], strict=True
        )
    ]
    titles = map(TITLES.__getitem__, runtimes)
    return table(["Milliseconds", *titles, "OpenCV / irconv", "Fastest peer / irconv"], rows)


def draw_chart(results: Results, path: Path) -> None:
    """Each runtime's time as a multiple of irconv's. darknet would dwarf the rest."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    runtimes = [runtime for runtime in _runtimes(results) if runtime != "darknet"]
    chart, thickness = Figure((9, 3.6), layout="constrained"), 0.8 / len(runtimes)
    axes = chart.subplots()
    for index, runtime in enumerate(runtimes):
        lengths = [times.get(runtime, 0) / times["irconv"] for times in results.values()]
        places = [at - 0.4 + (index + 0.5) * thickness for at in range(len(results))]
        axes.bar(places, lengths, thickness, label=TITLES[runtime])
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(results)), [name.replace(" ", "\n", 1) for name in results])
    axes.set_ylabel("time relative to irconv (lower is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(loc="outside upper center", ncols=len(runtimes), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "irconv"}):
        chart.savefig(path, metadata={"Date": None})
