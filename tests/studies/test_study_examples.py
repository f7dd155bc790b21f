"""The examples of studies run at a small size, and each draws its picture."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PICTURED = re.findall(r"images/(\w+)\.png", (ROOT / "docs" / "examples.md").read_text("utf-8"))
NAMES = [name for name in PICTURED if "def main(repeats" in (ROOT / "examples" / f"{name}.py").read_text("utf-8")]


@pytest.mark.parametrize("name", NAMES)
def test_example(name, tmp_path, capsys):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    main = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]
    figure = main(repeats=min(4, *main.__defaults__))
    figure.savefig(tmp_path / "picture.png", dpi=20)
    panels = [ax for ax in figure.axes if ax.get_label() != "<colorbar>"]
    assert all(ax.has_data() and ax.get_xlabel() for ax in panels) and capsys.readouterr().out
    pyplot.close(figure)
