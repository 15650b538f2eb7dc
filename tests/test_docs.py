"""The examples in the README and the guides run, on a tiny encoder."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from jaxuq.scoring import presets
from jaxuq.scoring.settings import Settings
from tests.tiny import answers

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


@pytest.fixture
def in_a_users_folder(tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(presets, "default_encoder", lambda *_: str(tiny_encoder))
    for seed, name in enumerate(("marked.csv", "new.csv")):
        rows = "".join(f"{t},{s}\n" for t, s in zip(*answers(200, seed), strict=True))
        (tmp_path / name).write_text("answer,score\n" + rows)


@pytest.mark.usefixtures("in_a_users_folder")
@pytest.mark.parametrize("page", ["README.md", "docs/scoring.md"])
def test_the_commands_run(page, cli):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("jaxuq ")]
    assert len(commands) >= 3
    for command in commands:
        done = cli(*command)
        assert done.status == 0, done.err


@pytest.mark.usefixtures("in_a_users_folder")
def test_the_scoring_guides_python_runs():
    names = dict(zip(("texts", "scores"), answers(200), strict=True), new=answers(20, 1)[0])
    exec(blocks("docs/scoring.md", "python")[0], names)
    np.testing.assert_array_equal(names["same_scores"], names["found"].score)
    assert names["decision"].review.sum() >= 6


@pytest.mark.usefixtures("in_a_users_folder")
@pytest.mark.parametrize(("page", "outputs"), [("README.md", 2), ("docs/text.md", 3)])
def test_the_examples_with_ones_own_head_run(page, outputs, tiny_encoder):
    names = dict(zip(("texts", "scores"), answers(60), strict=True), new_texts=answers(20, 1)[0])
    for code in blocks(page, "python"):
        code = code.replace("sentence-transformers/all-MiniLM-L6-v2", str(tiny_encoder))
        exec(code.replace("trained_layers=2", "trained_layers=1"), names)
    assert names["outputs"].shape == (5, 20, outputs)
    assert np.isfinite(names["outputs"]).all()


def test_the_references_encoder_example_runs(tiny_encoder):
    code, names = blocks("docs/reference.md", "python")[0], {}
    exec(code.replace("sentence-transformers/all-MiniLM-L6-v2", str(tiny_encoder)), names)
    assert names["hidden"].shape[::2] == (2, 32)


def test_every_setting_is_documented():
    guide = (ROOT / "docs/scoring.md").read_text("utf-8")
    assert [field.name for field in fields(Settings) if f"`{field.name}`" not in guide] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
