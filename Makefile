# Each target does its own set-up, given Python 3.11 or later and cargo.
PYTHON ?= python3
BENCH_ARGS ?= -m "not huge"

export VIRTUAL_ENV := $(CURDIR)/.venv
# maturin refuses to choose between a virtual environment and an active conda one.
unexport CONDA_PREFIX
BIN := .venv/bin
EXTRAS = $(shell $(PYTHON) -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"], sep=",")')

.PHONY: demo test test-rust test-python lint bench docs build

demo: build
	$(BIN)/python -m fastrisk --plot convergence.png

test: build .venv/group-test
	$(MAKE) -j2 test-rust test-python

# The profile and the features are the build's, so the dependencies compile once. The core compiles faster at level 1.
test-rust:
	cargo test --release --locked --workspace --tests --config profile.release.package.fastrisk-core.opt-level=1

test-python:
	$(BIN)/python -m pytest -q --numprocesses 2

# mypy reads the types of the optional libraries, which the build and the test group install.
lint: build .venv/group-test .venv/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python tools/check_snippets.py
	$(BIN)/python tools/notices.py --check
	cargo fmt --all --check
	cargo clippy --release --locked --workspace --all-targets -- -D warnings

# adelie declares an older NumPy than the other rivals need, and runs on the newer.
bench: build .venv/group-bench
	$(BIN)/python -m pip install -q --no-deps adelie
	mkdir -p .benchmarks
	$(BIN)/python -m pytest -q benches $(BENCH_ARGS) --benchmark-quiet --benchmark-json .benchmarks/latest.json
	$(BIN)/python benches/report.py .benchmarks/latest.json docs/benchmarks.md

docs: build .venv/group-docs
	$(BIN)/mkdocs build --strict

build: .venv/tools
	$(BIN)/maturin develop --release --locked --extras $(EXTRAS)

# pip reads dependency groups from version 25.1.
.venv/tools:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1" "maturin>=1.9.4,<2"
	touch $@

.venv/group-%: pyproject.toml .venv/tools
	$(BIN)/python -m pip install -q --group $*
	touch $@
