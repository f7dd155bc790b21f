"""Every Python block of the README and the manual runs, and so does the demo."""

import re
from pathlib import Path

import fastrisk as fr
import pytest
from fastrisk.__main__ import main

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.parametrize("page", [path for path in PAGES if BLOCK.search(PAGES[path])], ids=lambda path: path.name)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace, threads = {"__name__": "__main__"}, fr.get_threads()
    for block in BLOCK.finditer(PAGES[page]):
        padding = "\n" * PAGES[page].count("\n", 0, block.start(1))  # so that tracebacks give the page's lines
        exec(compile(padding + block[1], page, "exec"), namespace)
    fr.set_threads(threads)


def test_demo_agrees_with_numpy(capsys, tmp_path):
    main(rows=100_000, plot=str(tmp_path / "study.png"))
    assert (tmp_path / "study.png").stat().st_size > 10_000
    printed = capsys.readouterr().out.encode("cp1252")  # as a pipe on Windows does
    answers = [float(answer) for answer in re.findall(rb" s +risk (\d\.\d+)", printed)]
    assert len(answers) == 5
    assert answers[0] == pytest.approx(answers[1], rel=1e-9)
    assert answers[2:] == pytest.approx([answers[0]] * 3, rel=0.01)
