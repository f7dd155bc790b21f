"""Runs mypy on the Python blocks of the README and the manual, as a reader would on a copy of each page's code.

The settings are mypy's defaults, and not the strict ones of the package's own source.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
CACHE = Path(".mypy_cache", "snippets")
OPTIONS = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", f"--cache-dir={CACHE}"]


def code_of(page: str) -> str:
    """The page's blocks, each on the lines that it has in the page."""
    code = ""
    for block in BLOCK.finditer(page):
        code += "\n" * (page.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


def main() -> int:
    (ROOT / CACHE).mkdir(parents=True, exist_ok=True)
    pages = {}
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        script = CACHE / f"page_{page.stem.replace('-', '_')}.py"
        (ROOT / script).write_text(code_of(page.read_text("utf-8")), "utf-8")
        pages[str(script)] = str(page.relative_to(ROOT))
    done = subprocess.run([sys.executable, "-m", "mypy", *OPTIONS, *pages], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    report = done.stdout
    for script_name, page_name in pages.items():
        report = report.replace(script_name, page_name)
    print(report, end="")
    return done.returncode


if __name__ == "__main__":
    sys.exit(main())
