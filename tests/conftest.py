"""Fixtures and settings for all tests. Its folder is on the import path, for `support`, `formulas` and `convex`."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, whose licences keep them out of this repository."""
    named = os.environ.get("FASTRISK_DATA")
    folder = Path(named) if named else Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        if named:
            pytest.fail(f"FASTRISK_DATA names {folder}, which is not a folder")
        pytest.skip(f"there are no public data sets in {folder}: FASTRISK_DATA can name another folder")
    return folder
