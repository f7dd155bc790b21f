import runpy
from pathlib import Path

import fastrisk as fr


def test_from_a_frame_to_a_saved_model(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "frame_to_saved_model.py"))
    figure = example["main"](tmp_path / "model.json")
    assert "sex[second]" in fr.load(tmp_path / "model.json").feature_names
    assert "posterior errors" in capsys.readouterr().out and all(ax.lines for ax in figure.axes)
