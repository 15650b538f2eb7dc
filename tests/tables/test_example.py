import runpy
from pathlib import Path

from jaxuq.tables.tables import read_table

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "jaxuq" / "cli" / "example"


def test_the_script_makes_the_shipped_files(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["make_example.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "experiments" / "make_example.py"), run_name="__main__")
    for name in ("train.csv", "new.csv"):
        assert (tmp_path / name).read_text("utf-8") == (EXAMPLE / name).read_text("utf-8")


def test_new_answers_are_new_and_raters_split_on_the_ambiguous_ones():
    train, new = read_table(EXAMPLE / "train.csv"), read_table(EXAMPLE / "new.csv")
    assert not set(train.texts("answer")) & set(new.texts("answer"))
    split, kind = new.numbers("score") != new.numbers("second_score"), new.labels("kind")
    assert split[kind == "sure"].mean() < 0.15
    assert split[kind == "ambiguous"].mean() > 0.35
