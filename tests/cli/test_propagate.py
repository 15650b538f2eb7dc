import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

STATED = ["V=u V", "I=9.5e-6", "phi=0.00075:triangular"]


@pytest.fixture
def propagate(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("id;V;u V;I;Phi;lambda\n007;4,9990;0,0032;0,019661;1,04446;2\n")

    def run(formula="V * cos(phi) / I", stated=STATED, pairs=()):
        options = [f"--input-uncertainty={one}" for one in stated]
        options += [f"--input-correlation={pair}" for pair in pairs]
        return cli("propagate", "data.csv", "--formula", formula, *options, "--out", "out.csv")

    return run


def test_gums_example_h2(propagate):
    outcome = propagate(pairs=["V,I=-0.36", "V,phi=0.86", "I,phi=-0.65"])
    (row,) = pd.read_csv("out.csv", dtype={"id": str}).itertuples()
    assert row.id == "007"
    found = [row.result_mean, row.result_first_order, row.result_var**0.5, row.result_expanded / 2]
    np.testing.assert_allclose(found, [127.732, 127.732, 0.070, 0.070], atol=5e-4)
    assert row.result_low < row.result_mean < row.result_high
    assert row.result_sensitivity_V == pytest.approx(np.cos(1.04446) / 0.019661)
    assert f"{row.result_share_phi:.1%}" in outcome.out


def test_the_guides_example_prints_what_it_shows(cli, tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs" / "propagation.md").read_text("utf-8")
    command, shown = re.findall(r"```\w*\n(.*?)```", guide, re.S)[:2]
    monkeypatch.chdir(tmp_path)
    Path("readings.csv").write_text("V,I,phi\n4.9990,0.019661,1.04446\n")
    # Monte Carlo's last digits depend on SciPy's scrambling.
    assert shown.split("Monte")[0] in cli(*shlex.split(command.replace("\\\n", ""))[1:]).out


def test_an_input_without_an_uncertainty_is_said_to_be_exact(propagate):
    assert "Taken as exact: lambda." in propagate("pi * lambda * V", ["v=0.5"]).out
    assert pd.read_csv("out.csv")["result_var"][0] == pytest.approx(np.pi**2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"formula": "V / R"}, "no column 'R'"),
        ({"formula": "V / v"}, "has V and v"),
        ({"formula": "V / I"}, "The names are 'V', 'I'"),
        ({"formula": "V.real * I * phi"}, "cannot use"),
        ({"stated": ["V=0.1"], "pairs": ["V,I=0.5"]}, "names 'I'"),
        ({"pairs": ["V=0.5"]}, "A,B=R"),
        ({"pairs": ["V,I=0.5", "V,I=0.6"]}, "twice"),
        ({"pairs": ["V,I=0.9", "V,phi=0.9", "I,phi=-0.9"]}, "V,phi=0.9; V,I=0.9; phi,I=-0.9"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(propagate, given, message):
    outcome = propagate(**given)
    assert outcome.status == 2
    assert message in outcome.err
    assert not Path("out.csv").exists()
