"""Writes the benchmark page and its chart: `python benches/report.py results.json docs/benchmarks.md`.

conftest.py describes what it reads from pytest-benchmark's results. The page keeps every race that the run skipped
in whole or in part, with a note of where it was measured. To retire a race or a rival, delete its row from the page.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

OURS = "fastrisk"
COLUMNS = ("Race", OURS, "Rivals", "Speed-up", "Objective")
KEPT = "Kept from an earlier run."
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


class Row(NamedTuple):
    """A race as the page shows it."""

    cells: dict[str, str]
    machine: str
    """The sentence that says when and where it was measured."""

    @property
    def contenders(self):
        rivals = {entry.rsplit(" ", 2)[0] for entry in self.cells["Rivals"].split(", ") if entry}
        return rivals | {OURS} if self.cells[OURS] else rivals

    @property
    def ratio(self):
        return float(self.cells["Speed-up"].lstrip("*").partition("x")[0])

    @property
    def is_lost(self):
        return "lost" in self.cells["Speed-up"]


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
    columns = [column for column in COLUMNS if any(row[column] for row in rows)]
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
        f"Python {machine['python_version']}, {versions}.{scaled}"
    )


def measured_rows(results):
    """The rows of this run, by section and name."""
    races, rows = read_races(results), {}
    machine = describe_machine(results, races)
    for title, race in races.items():
        section, _, name = title.partition(": ") if ": " in title else ("other", "", title)
        rows[section[0].upper() + section[1:], name] = Row(cells(race), machine)
    return rows


def published_rows(text):
    """The rows of a page that `main` wrote, by section and name."""
    machines = dict(re.findall(rf"^(?:<sup>(\d+)</sup> {KEPT} )?(Measured on .*)", text, re.MULTILINE))
    rows = {}
    for part in text.split("\n## ")[1:]:
        section, *lines = part.splitlines()
        head, _, *body = (line[2:-2].split(" | ") for line in lines if line.startswith("|"))
        for line in body:
            given = {column: cell.replace(r"\|", "|") for column, cell in zip(head, line, strict=True)}
            name, note = re.fullmatch(r"(.*?)(?: <sup>(\d+)</sup>)?", given.pop("Race")).groups("")
            rows[section, name] = Row(dict.fromkeys(COLUMNS[1:], "") | given, machines[note])
    return rows


def draw(timed, path):
    ratios = {f"{section}: {name}": row.ratio for (section, name), row in timed.items()}
    figure = Figure(figsize=(9, 1 + 0.2 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:red" if row.is_lost else "tab:blue" for row in timed.values()]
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
    machine, chart = describe_machine(results, read_races(results)), page.with_suffix(".svg")
    rows = published_rows(page.read_text("utf-8")) if page.exists() else {}
    kept = set(rows)
    for key, row in measured_rows(results).items():
        if key not in rows or row.contenders >= rows[key].contenders:
            rows[key] = row
            kept.discard(key)

    sections, notes = defaultdict(list), {}
    for (section, name), row in rows.items():
        mark = ""
        if (section, name) in kept:
            print(f"Kept from an earlier run: {section}: {name}")
            mark = f" <sup>{notes.setdefault(row.machine, len(notes) + 1)}</sup>"
        sections[section].append({"Race": name + mark} | row.cells)

    parts = [INTRODUCTION, f"{machine}\n"]
    parts += [f"<sup>{number}</sup> {KEPT} {earlier}\n" for earlier, number in notes.items()]
    if timed := {key: row for key, row in rows.items() if row.cells["Speed-up"]}:
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS, "text.parse_math": False}):
            draw(timed, chart)
        won = sum(not row.is_lost for row in timed.values())
        parts.append(f"fastrisk is the fastest in {won} of {len(timed)} races.\n\n![Speed-ups]({chart.name})\n")
    parts += [f"## {section}\n\n{table(lines)}" for section, lines in sections.items()]
    page.write_text("\n".join(parts), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
