"""The Makefile, the data folder and the benchmark page, as a newcomer's clone meets them."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
write_page = runpy.run_path(ROOT / "benches" / "report.py")["main"]


@pytest.mark.skipif(os.name != "posix" or not shutil.which("make"), reason="needs make and sh")
def test_maturin_sees_one_environment_in_a_conda_shell(tmp_path):
    maturin = tmp_path / ".venv" / "bin" / "maturin"
    maturin.parent.mkdir(parents=True)
    maturin.write_text('#!/bin/sh\necho "${CONDA_PREFIX-unset} $VIRTUAL_ENV"\n')
    maturin.chmod(0o755)
    (tmp_path / ".venv" / "tools").touch()
    command = ["make", "--silent", "--file", ROOT / "Makefile", "build", "EXTRAS=plot"]
    environment = {"PATH": os.environ["PATH"], "CONDA_PREFIX": "/opt/conda"}
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert printed.strip() == f"unset {tmp_path.resolve() / '.venv'}"


@pytest.mark.parametrize("variable, outcome", [("CI", "1 skipped"), ("FASTRISK_DATA", "1 error")])
def test_absent_data_fails_only_when_it_is_named(variable, outcome, tmp_path):
    tests = tmp_path / "clone" / "tests"
    tests.mkdir(parents=True)
    shutil.copy(ROOT / "tests" / "conftest.py", tests)
    (tests / "test_data.py").write_text("def test(public_data): ...")
    environment = os.environ | {"FASTRISK_DATA": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", variable: "absent"}
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tests, env=environment, capture_output=True, text=True)
    assert outcome in done.stdout


def report(page, day, races):
    """Writes the page after a run that took these seconds, and returns its lines."""
    ours = {"threads": 2, "instruction_set": "avx2", "scale": 1, "versions": {}}
    machine = {"fastrisk": ours, "cpu": {}, "machine": "x86_64", "system": "Linux", "python_version": "3.11"}
    runs = [
        {"group": race, "stats": {"min": seconds}, "extra_info": {"contender": name}}
        for race, contenders in races.items()
        for name, seconds in contenders.items()
    ]
    source = page.with_suffix(".json")
    source.write_text(json.dumps({"datetime": day, "machine_info": machine, "benchmarks": runs}))
    write_page(source, page)
    return page.read_text("utf-8").splitlines()


def test_skipped_races_keep_their_figures_and_their_dates(tmp_path):
    page = tmp_path / "page.md"
    race = {"fastrisk": 2, "a rival": 4}
    report(page, "2001-01-01", {"fit: |x|": race, "fit: b": race, "fit: c": race})
    report(page, "2002-02-02", {"fit: b": {"fastrisk": 8, "a rival": 4}, "fit: c": race})
    lines = report(page, "2003-03-03", {"fit: b": {"fastrisk": 1}, "fit: c": {"fastrisk": 1, "a rival": 4}})
    assert lines[-3:] == [
        r"| \|x\| <sup>1</sup> | 2 s | a rival 4 s | 2.0x |",
        "| b <sup>2</sup> | 8 s | a rival 4 s | **0.50x, lost** |",
        "| c | 1 s | a rival 4 s | 4.0x |",
    ]
    assert [line.partition(":")[0] for line in lines if "Measured on" in line] == [
        "Measured on 2003-03-03",
        "<sup>1</sup> Kept from an earlier run. Measured on 2001-01-01",
        "<sup>2</sup> Kept from an earlier run. Measured on 2002-02-02",
    ]
    assert "fastrisk is the fastest in 2 of 3 races." in lines


def test_the_published_page_survives_a_run_of_nothing(tmp_path):
    def figures(lines):
        return [re.sub(r" <sup>\d+</sup>", "", line) for line in lines if line.startswith(("|", "#", "fastrisk is"))]

    page = Path(shutil.copy(ROOT / "docs" / "benchmarks.md", tmp_path))
    before = figures(page.read_text("utf-8").splitlines())
    assert len(before) > 100
    assert figures(report(page, "2001-01-01", {})) == before
