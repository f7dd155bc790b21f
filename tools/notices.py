"""Writes THIRD_PARTY_NOTICES.txt, which the wheel and the sdist ship. With `--check`, fails if it is out of date.

It lists the crates that the extension links on any platform, with the licence files that each one publishes.
"""

import argparse
import json
import re
import subprocess
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
NOTICES = ROOT / "THIRD_PARTY_NOTICES.txt"
NOTICE_FILE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
APACHE_FILE = re.compile(r"licen[cs]e-apache", re.IGNORECASE)

INTRODUCTION = """\
Third-party notices

fastrisk's extension module is linked with the Rust code below, some of it only on certain platforms. These notices
cover that code, and not fastrisk itself. The source of each crate is at https://crates.io/crates/NAME/VERSION.
Where a crate offers a choice of the MIT and Apache licences, it is used under the MIT licence.

`python tools/notices.py` writes this file.
"""

MIT_TERMS = """\
Permission is hereby granted, free of charge, to any person obtaining a copy of this software and associated
documentation files (the "Software"), to deal in the Software without restriction, including without limitation the
rights to use, copy, modify, merge, publish, distribute, sublicense, and/or sell copies of the Software, and to permit
persons to whom the Software is furnished to do so, subject to the following conditions:

The above copyright notice and this permission notice shall be included in all copies or substantial portions of the
Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR IMPLIED, INCLUDING BUT NOT LIMITED TO THE
WARRANTIES OF MERCHANTABILITY, FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE AUTHORS OR
COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR
OTHERWISE, ARISING FROM, OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE SOFTWARE."""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, encoding="utf-8")


def linked_crates() -> list[dict[str, Any]]:
    """Their metadata. Build scripts and procedural macros run only in the compiler, and are left out."""
    tree = cargo("tree", "--package=fastrisk-python", "--edges=normal,no-proc-macro", "--target=all", "--prefix=none")
    linked = set(re.findall(r"^(\S+) v(\S+)", tree, re.MULTILINE))
    packages = json.loads(cargo("metadata", "--format-version=1"))["packages"]
    crates = [crate for crate in packages if crate["source"] and (crate["name"], crate["version"]) in linked]
    return sorted(crates, key=lambda crate: (crate["name"], crate["version"]))


def mit_notice(holders: str) -> str:
    return f"Copyright (c) {holders}\n\n{MIT_TERMS}"


def notices_of(crate: dict[str, Any]) -> list[str]:
    folder = Path(crate["manifest_path"]).parent
    files = sorted(path for path in folder.iterdir() if path.is_file() and NOTICE_FILE.match(path.name))
    choices = re.split(" OR |/", crate["license"] or "")
    if "MIT" in choices:
        files = [path for path in files if not APACHE_FILE.match(path.name)]
    texts = [path.read_text("utf-8").strip("\n") for path in files]
    if any(path.name.lower().startswith("licen") for path in files):
        return texts
    # Some crates declare a licence, but leave its file out of the package.
    if "MIT" not in choices:
        sys.exit(f"{crate['name']} has no licence file, and this script has no text for {crate['license']}")
    authors = [author.partition(" <")[0] for author in crate["authors"]]
    return [mit_notice(", ".join(authors) or f"the authors of {crate['name']}"), *texts]


def compose() -> str:
    """Each distinct notice once, under the crates that it covers."""
    covered = defaultdict(list)
    covered[mit_notice("The Rust Project Contributors")].append("The Rust standard library (MIT OR Apache-2.0)")
    for crate in linked_crates():
        for notice in notices_of(crate):
            covered[notice].append(f"{crate['name']} {crate['version']} ({crate['license']})")
    parts = [INTRODUCTION]
    for notice, names in covered.items():
        heading = textwrap.indent("\n".join(names), "  ")
        parts.append(f"{'=' * 120}\n{heading}\n{'=' * 120}\n\n{notice}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare, and write nothing")
    if not parser.parse_args().check:
        NOTICES.write_text(compose(), "utf-8", newline="\n")
    elif NOTICES.read_text("utf-8") != compose():
        sys.exit(f"{NOTICES.name} is out of date: run python tools/notices.py")
