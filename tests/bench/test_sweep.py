import json

import numpy as np
import pytest

from jaxuq.bench import measure
from jaxuq.bench.report import as_text
from jaxuq.bench.workload import SIZES, useful_flops
from jaxuq.encoders.encoder import Encoder
from jaxuq.text import Backbone
from jaxuq.text.member import Design


def test_the_json_has_a_schema_and_every_figure_of_every_case(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "_SECONDS", 0.05)
    options = ("--size", "tiny", "--members", 2, "--length", 32, "--precision", "bf16")
    done = cli("bench", *options, "--preset", "fast", "--profile", tmp_path, "--json")
    assert done.status == 0, done.err
    sweep = json.loads(done.out)
    assert sweep["schema"] == 1
    assert [case["layout"] for case in sweep["results"]] == ["vmap", "map"]
    for case in sweep["results"]:
        figures = ("tokens_per_second", "compile_seconds", "peak_memory_bytes", "matmul_share")
        assert all(case[name] > 0 for name in figures)
        assert 0.9 < case["row_fill"] <= 1
    assert list(tmp_path.rglob("*.xplane.pb"))
    assert len(as_text(sweep).splitlines()) == 7


def test_the_work_counted_is_six_operations_a_weight_and_token():
    base = Backbone.of(
        "base", None, "bert", Encoder.unfilled("bert", SIZES["base"]), None, Design()
    )
    weights_used = (11 * 12 + 2) * 768**2
    assert useful_flops(base, np.full(100, 50)) == pytest.approx(6 * weights_used * 5000, rel=0.02)


@pytest.mark.parametrize("option", [("--members", "x"), ("--length", 9999), ("--layout", "pmap")])
def test_a_bad_option_is_named(cli, option):
    done = cli("bench", *option)
    assert done.status == 2
    assert option[0] in done.err
