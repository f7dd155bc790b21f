"""A checkpoint that was begun under other defaults opens whole, and is finished under them."""

import json
import runpy
import shutil
from pathlib import Path

import fastrisk as fr
import numpy as np
import pytest
from pytest import approx

FOLDER = Path(__file__).with_name("old_rules")
WRITER = runpy.run_path(str(FOLDER / "write.py"))
STUDIES = WRITER["STUDIES"]


@pytest.mark.parametrize("name", STUDIES)
def test_it_gives_the_study_of_the_version_that_began_it(name, tmp_path):
    path, old = shutil.copy(FOLDER / f"{name}_checkpoint.npz", tmp_path), fr.studies.load(FOLDER / f"{name}_study.npz")
    for repeats in (2, 3, 4):
        with pytest.warns(UserWarning, match="from an earlier version"):
            study = STUDIES[name](repeats=repeats, checkpoint=path)
        assert any("earlier version" in note for note in study.notes)
        assert np.array_equal(study["excess_risk"][:2], old["excess_risk"][:2])
        assert study["excess_risk"] == approx(old["excess_risk"][:repeats], rel=1e-4)
    assert STUDIES[name](repeats=4)["excess_risk"] != approx(old["excess_risk"], rel=1e-3)


@pytest.mark.parametrize("name", WRITER["RACES"])
def test_the_runs_of_algorithms_are_kept(name, tmp_path):
    with pytest.warns(UserWarning, match="whose algorithms made the runs"):
        study = WRITER["RACES"][name](repeats=2, checkpoint=shutil.copy(FOLDER / f"{name}_optimizers.npz", tmp_path))
    assert study["suboptimality"][0, 0] == approx(json.loads((FOLDER / "suboptimality.json").read_text())[name])


def test_other_settings_are_still_refused(tmp_path):
    path = Path(shutil.copy(FOLDER / "shuffled_checkpoint.npz", tmp_path))
    with pytest.raises(ValueError, match="its seed is 1, not 2"):
        STUDIES["shuffled"](repeats=3, seed=2, checkpoint=path)
    assert path.read_bytes() == (FOLDER / path.name).read_bytes()


def test_a_new_checkpoint_of_a_given_scale_is_not_taken_for_an_old_one(tmp_path):
    given = fr.Method(fr.Conditional(fr.Linear(), fr.families.StudentT(3, 1)), fr.MLE())
    fr.studies.learning_curve(given, WRITER["P"], [40], 2, loss="squared", checkpoint=tmp_path / "new.npz")
    with pytest.raises(ValueError, match="its method is"):
        STUDIES["student"](repeats=3, checkpoint=tmp_path / "new.npz")


@pytest.mark.parametrize("name", STUDIES)
def test_a_new_checkpoint_follows_the_present_rules(name, tmp_path):
    STUDIES[name](repeats=2, checkpoint=tmp_path / "new.npz")
    resumed, fresh = (STUDIES[name](repeats=3, checkpoint=path) for path in (tmp_path / "new.npz", None))
    assert np.array_equal(resumed["excess_risk"], fresh["excess_risk"])
