"""A saved study or a checkpoint opens whole, or is refused by name and left as it is."""

import io
import json
import pickle
import shutil
import tracemalloc
import zipfile
from functools import partial
from pathlib import Path

import fastrisk as fr
import numpy as np
import pytest
from fastrisk import studies

HERE = Path(__file__).parent
P = fr.Joint(fr.designs.Gaussian(1), fr.Conditional(fr.Linear(), fr.families.Gaussian(0.5)).at([1.0]))
DEGREES = partial(studies.complexity, [fr.Method(fr.Polynomial(k), fr.ERM("squared")) for k in (1, 2)], P, 20)
MAKERS = {
    "complexity": partial(DEGREES, 3),
    # Its entries are longer than one read of an archive.
    "convergence": partial(studies.convergence, "squared", P.truth, P, [5, 50], 400),
    "optimizers": partial(studies.optimizers, "linear", fr.ERM("squared"), ["newton"], *P.sample(20).arrays()),
}


def contents(study):
    laws = {name: (*law[:2], law.values.tobytes()) for name, law in study.laws.items()}
    arrays = {name: (values.shape, values.tobytes()) for name, values in (study.quantities | study._parts).items()}
    return repr(study), study.settings, study.heavy_tails, study.grid.tolist(), laws, arrays


class Subject:
    """A sound file, and the call that opens it."""

    def __init__(self, make, kind, path):
        self.path, self.open = path, studies.load if kind == "study" else lambda path: make(checkpoint=path)
        make().save(path) if kind == "study" else make(checkpoint=path)
        self.sound, self.contents = path.read_bytes(), contents(self.open(path))
        with zipfile.ZipFile(path) as archive:
            self.entries = {name: archive.read(name) for name in archive.namelist()}
        self.header = json.loads(np.load(io.BytesIO(self.entries["header.npy"])).tobytes())

    def attempt(self, content):
        """The study, or None if the file is refused."""
        self.path.write_bytes(content)
        try:
            return self.open(self.path)
        except ValueError as error:
            assert self.path.name in str(error) and self.path.read_bytes() == content
            return None

    def with_entry(self, name, content, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
            for entry, held in (self.entries | {name: content}).items():
                if held is not None:
                    archive.writestr(entry, held)
        return file.getvalue()

    def with_header(self, header):
        return self.with_entry("header.npy", npy(np.frombuffer(json.dumps(header).encode(), np.uint8)))


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def claiming(shape, dtype="<f8"):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue()


@pytest.fixture(params=[(name, kind) for name in MAKERS for kind in ("study", "checkpoint")], ids="-".join)
def subject(request, tmp_path):
    return Subject(MAKERS[request.param[0]], request.param[1], tmp_path / "mine.npz")


def test_files_of_format_1_open(tmp_path):
    saved, fresh = studies.load(HERE / "study_version_1.npz"), DEGREES(3)
    resumed = DEGREES(3, checkpoint=shutil.copy(HERE / "checkpoint_version_1.npz", tmp_path))
    for study in (saved, resumed):
        assert (study.axis, study.grid.tolist(), study.settings) == ("degree", [1, 2], fresh.settings)
        assert study["excess_risk"] == pytest.approx(fresh["excess_risk"], rel=1e-9)
        assert study.bias_variance()["variance"] == pytest.approx(fresh.bias_variance()["variance"], rel=1e-9)
        assert study.laws["empirical_risk"].values == pytest.approx([0.25 * 18 / 20, 0.25 * 17 / 20])


def test_changed_bytes_never_change_the_study(subject, rng):
    sound = subject.sound
    for end in [0, len(sound) - 1, *rng.integers(len(sound), size=10)]:
        assert subject.attempt(sound[:end]) is None
    shapes = [at + 9 + k for at in range(len(sound)) if sound.startswith(b"'shape': (", at) for k in (1, 2)]
    comments = [at + 33 for at in range(len(sound)) if sound.startswith(b"PK\1\2", at)]
    for at in [*shapes, *comments, *rng.integers(len(sound), size=30), *-rng.integers(1, 300, size=30)]:
        changed = bytearray(sound)
        changed[at] ^= 4 if at in shapes else 1 << rng.integers(8)
        study = subject.attempt(bytes(changed))
        assert study is None or contents(study) == subject.contents


def test_entries_of_the_wrong_type_or_shape_are_refused(subject):
    for name, content in subject.entries.items():
        values = np.load(io.BytesIO(content))
        wrong = [npy(np.full(values.shape, fill)) for fill in ("text", 1j, True, None)]
        wrong += [b"", b"text", content + bytes(8)] + [npy(values[None, None])] * (name != "header.npy")
        for other in wrong:
            assert subject.attempt(subject.with_entry(name, other)) is None, (name, other[:80])
        if not name.startswith("part."):
            assert subject.attempt(subject.with_entry(name, None)) is None, name


def test_headers_of_the_wrong_type_are_refused(subject):
    for name, sound in subject.header.items():
        for other in [None, True, 1.0, "text", [1], {"study": 1}, [[]]]:
            if type(other) is not type(sound) or isinstance(other, list | dict):
                assert subject.attempt(subject.with_header(subject.header | {name: other})) is None, (name, other)
    subject.path.write_bytes(subject.with_header(subject.header | {"version": 2}))
    with pytest.raises(ValueError, match="version 2"):
        subject.open(subject.path)


def test_declared_sizes_are_not_allocated(subject):
    name = list(subject.entries)[1]
    claims = [claiming((2**27,)), claiming((2**70,)), claiming((2**40, 0)), claiming((2**40,), "<U0")]
    files = [subject.with_entry(name, claim) for claim in claims]
    files += [subject.with_entry(name, npy(np.zeros(2**20)), zipfile.ZIP_DEFLATED)]
    files += [subject.with_entry("header.npy", npy(np.frombuffer(b"[" * 100_000, np.uint8)))]
    tracemalloc.start()
    try:
        assert not any(map(subject.attempt, files)) and tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


class Touch:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_other_files_are_refused_and_run_nothing(subject, tmp_path):
    touch = Touch(tmp_path / "ran")
    fr.Method(fr.Linear(), fr.ERM("squared")).fit(P.sample(20)).save(tmp_path / "fit")
    np.savez(arrays := io.BytesIO(), X=np.eye(3))
    other_kind = "checkpoint" if subject.open is studies.load else "study"
    for content in [
        (tmp_path / "fit").read_bytes(),
        (HERE / f"{other_kind}_version_1.npz").read_bytes(),
        arrays.getvalue(),
        npy(np.eye(3)),
        b"n,gap\r\n10,0.1\r\n",
        subject.sound.replace(b"\n", b"\r\n"),
        pickle.dumps(touch),
        subject.with_entry("header.npy", npy(np.array([touch]))),
    ]:
        assert subject.attempt(content) is None
    assert not touch.path.exists()


def test_a_checkpoint_of_another_study_is_refused(tmp_path):
    path = Path(shutil.copy(HERE / "checkpoint_version_1.npz", tmp_path))
    with pytest.raises(ValueError, match="its study is complexity, not convergence"):
        MAKERS["convergence"](checkpoint=path)
    assert path.read_bytes() == (HERE / path.name).read_bytes()


def test_a_checkpoint_with_a_student_truth_of_the_default_scale_resumes(tmp_path):
    P = fr.Joint(fr.designs.Gaussian(1), fr.Conditional(fr.Linear(), fr.families.StudentT(4)).at([1.0]))
    path = shutil.copy(HERE / "checkpoint_student_version_1.npz", tmp_path)
    resumed, fresh = (studies.convergence("log", P.truth, P, [10], 3, checkpoint=file) for file in (path, None))
    assert resumed["gap"] == pytest.approx(fresh["gap"], rel=1e-9)
