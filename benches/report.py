"""Writes the benchmark page and its chart: `python benches/report.py results.json docs/benchmarks.md`.

conftest.py describes what it reads from pytest-benchmark's results.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

OURS = "fastrisk"
INTRODUCTION = """\
# Benchmarks

`make bench` measures these figures and writes this page. `make bench BENCH_ARGS=` adds the largest sizes.

Each time is the best of at least three calls after a warm-up, or one call after a warm-up that took over 10 s.
The speed-up is against the fastest rival. The objective column gives each contender's relative distance above
the best answer in its race, ours first. *Raw* data has columns in mixed units, far from zero, and rows sorted by
the target. The rivals' settings are in `benches/`.
"""


class Entry(NamedTuple):
    seconds: float
    score: float | None
    figure: str | None


def read_races(results):
    """For each race, each contender's entry."""
    races = defaultdict(dict)
    for run in results["benchmarks"]:
        info = run["extra_info"]
        entry = Entry(run["stats"]["min"], info.get("score"), info.get("figure"))
        races[run["group"] or run["name"]][info.get("contender", OURS)] = entry
    return races


def speed_up(race):
    """None for a race that compares no times."""
    rivals = [entry.seconds for name, entry in race.items() if name != OURS and not entry.figure]
    return min(rivals) / race[OURS].seconds if rivals and OURS in race else None


def shown(entry):
    size, unit = (1, "s") if entry.seconds >= 0.9995 else (1e-3, "ms") if entry.seconds >= 0.9995e-3 else (1e-6, "µs")
    return entry.figure or f"{entry.seconds / size:.3g} {unit}"


def cells(race):
    ratio = speed_up(race)
    scores = [race[name].score for name in sorted(race, key=OURS.__ne__) if race[name].score is not None]
    return {
        OURS: shown(race[OURS]) if OURS in race else "",
        "Rivals": ", ".join(f"{name} {shown(entry)}" for name, entry in race.items() if name != OURS),
        "Speed-up": "" if ratio is None else f"{ratio:.1f}x" if ratio >= 1 else f"**{ratio:.2f}x, lost**",
        "Objective": ", ".join(f"{(score - min(scores)) / (abs(min(scores)) or 1):.1g}" for score in scores),
    }


def table(rows):
    """Markdown, without the columns that are empty."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[column] for column in columns] for row in rows)]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def describe_machine(results, races):
    machine, ours = results["machine_info"], results["machine_info"][OURS]
    names = sorted({"numpy", "scipy"} | {name.lower() for race in races.values() for name in race})
    versions = ", ".join(f"{name} {ours['versions'][name]}" for name in names if name in ours["versions"])
    scaled = "" if ours["scale"] == 1 else f" The rows were scaled by {ours['scale']:g}."
    return (
        f"Measured on {results['datetime'][:10]}: {machine['cpu'].get('brand_raw', machine['machine'])}, "
        f"{ours['threads']} threads, {ours['instruction_set']}, {machine['system']}, "
        f"Python {machine['python_version']}, {versions}.{scaled}\n"
    )


def draw(ratios, path):
    figure = Figure(figsize=(9, 1 + 0.2 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.{1 if ratio >= 1 else 2}f}x" for ratio in ratios.values()], padding=3, fontsize=8)
    axes.set(xscale="log", xlabel="Speed-up over the fastest rival", ylim=(len(ratios) - 0.3, -0.7))
    axes.set_xlim(min(0.5 * min(ratios.values()), 1), 2 * max(1, *ratios.values()))
    axes.tick_params(labelsize=8)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    figure.savefig(path, metadata={"Date": None})


def main(source, page):
    results = json.loads(source.read_text("utf-8"))
    races, sections, chart = read_races(results), defaultdict(list), page.with_suffix(".svg")
    for title, race in races.items():
        section, _, name = title.partition(": ") if ": " in title else ("other", "", title)
        sections[section].append({"Race": name} | cells(race))
    parts = [INTRODUCTION, describe_machine(results, races)]
    if ratios := {title: ratio for title, race in races.items() if (ratio := speed_up(race))}:
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS, "text.parse_math": False}):
            draw(ratios, chart)
        won = sum(ratio >= 1 for ratio in ratios.values())
        parts.append(f"fastrisk is the fastest in {won} of {len(ratios)} races.\n\n![Speed-ups]({chart.name})\n")
    parts += [f"## {section[0].upper()}{section[1:]}\n\n{table(rows)}" for section, rows in sections.items()]
    page.write_text("\n".join(parts), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
