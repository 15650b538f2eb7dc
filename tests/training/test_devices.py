"""Layouts, devices and processes change speed and memory, never the result."""

import os
import socket
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from jaxuq import InputError
from jaxuq.bench.workload import SIZES, random_answers, random_weights
from jaxuq.core.scale import Scale
from jaxuq.core.settings import Settings
from jaxuq.data.packing import Geometry
from jaxuq.data.windows import cut_windows
from jaxuq.methods.scoring.grid import Grid
from jaxuq.methods.scoring.hybrid import OBJECTIVE
from jaxuq.nn.config import Compute
from jaxuq.nn.scoring import Architecture
from jaxuq.training.batches import MemberBatches
from jaxuq.training.fine_tuning import programs
from jaxuq.training.layout import Layout
from jaxuq.training.members import word_rows
from jaxuq.training.objective import starting_bias
from jaxuq.training.planning import Device, plan_layout, training_bytes
from jaxuq.training.reader import Encoded
from tests.tiny import answers

SHAPE = Architecture(replace(SIZES["tiny"], layers=3), 0, 4096, 0, "summary", 1, 4)
GEOMETRY, ROWS = Geometry(5, 32, 8), np.arange(100)
TARGETS = Grid([[Scale(0, 3)]]).targets(ROWS[:, None] % 4, 0 * ROWS, 4)
ENCODED = Encoded(cut_windows(random_answers(100, 32), 32), None)


def source(seed=0):
    return MemberBatches(ENCODED, TARGETS, ROWS, GEOMETRY, share=0.9, seed=seed)


def prepare(compute, layout, members=2):
    weights = random_weights(SHAPE.encoder)
    frozen = {"embeddings.words": weights.pop("embeddings.words")}
    start, steps = programs(SHAPE, OBJECTIVE, members, compute, layout)
    state = start(weights, frozen, starting_bias(TARGETS, ROWS, 4), np.uint32(0), 10, 1e-3)
    return steps, state, source().arrays(members, 0, range(4), word_rows(SHAPE, np.arange(3000)))


def test_members_have_their_own_subsets_and_orders_the_same_on_every_run():
    first, second = source(), source()
    assert len({frozenset(first.subset(member)) for member in range(3)}) == 3
    assert first.epoch(1, 0) != first.epoch(1, 1) == second.epoch(1, 1) != source(1).epoch(1, 1)
    for member in range(3):
        batches = first.epoch(member, 0)
        seen = set(ENCODED.owners[[w for packed in batches for row in packed for w in row]])
        assert len(batches) == first.steps_per_epoch
        assert seen <= set(first.subset(member))
        assert len(seen) >= 85


def test_the_windows_of_an_answer_are_pooled_into_one_scored_slot():
    batch = {name: a[0, 0] for name, a in source().arrays(1, 0, range(1), None, 8).items()}
    pooled = np.bincount(batch["owner"].ravel(), batch["share"].ravel())
    np.testing.assert_allclose(pooled, ~np.isnan(batch["unit"]).ravel(), atol=1e-6)
    assert not batch["segments"][5:].any()


def test_vmap_with_scan_and_remat_agrees_with_one_member_at_a_time():
    losses = []
    for compute, layout in ((Compute(), Layout(1)), (Compute(remat=True, scan=True), Layout())):
        steps, state, batches = prepare(compute, layout)
        losses.append(steps(state, batches)[1])
    np.testing.assert_allclose(*losses, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_training_step_lowers_for_accelerators(platform, monkeypatch):
    steps, state, batches = prepare(Compute(bfloat16=True, scan=True), Layout())
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    text = jax.jit(steps).trace(state, batches).lower(lowering_platforms=(platform,)).as_text()
    assert any("dot_general" in line and line.endswith("bf16>") for line in text.splitlines())


def test_the_layout_follows_memory_and_what_cannot_fit_is_refused():
    base = Architecture(SIZES["base"], 0, 4096, 0, "summary", 1, 0)
    geometry = Geometry(8, 128, 8)

    def plan(gibibytes, members, architecture=base, platform="gpu"):
        device = Device(platform, gibibytes << 30, True)
        compute, layout = plan_layout(architecture, geometry, members, Settings(), device)
        return layout.chunk, compute.remat

    assert plan(60, 6) == (6, False)
    assert plan(60, 6, platform="cpu") == (1, False)
    assert plan(20, 6)[0] in (2, 3)
    assert plan(60, 32, replace(base, word_rows=0, lora_rank=8)) == (32, False)
    assert plan(1, 1, replace(base, word_rows=0, lora_rank=8)) == (1, True)
    with pytest.raises(InputError, match=r"--members \d+ or --preset fast or `lora_rank"):
        plan(16, 32)


def test_the_memory_estimate_covers_what_the_compiler_allocates():
    steps, state, batches = prepare(Compute(), Layout(1))
    used = jax.jit(steps, donate_argnums=0).lower(state, batches).compile().memory_analysis()
    actual = used.argument_size_in_bytes + used.temp_size_in_bytes
    assert actual < training_bytes(SHAPE, GEOMETRY, 2, 1, False) < 3 * actual


def test_one_four_and_eight_devices_and_two_processes_agree(tiny_encoder, tmp_path):
    table, config = tmp_path / "train.csv", tmp_path / "config.yaml"
    table.write_text(
        "answer,score\n" + "".join(f"{t},{s}\n" for t, s in zip(*answers(60), strict=True))
    )
    config.write_text("precision: float32\ncheckpoint_seconds: 0\n")

    def start(name, devices, **environment):
        command = [
            sys.executable,
            "-m",
            "jaxuq",
            "train",
            table,
            "--text",
            "answer",
            "--target",
            "score",
        ]
        command += ["--encoder", tiny_encoder, "--members", 6, "--epochs", 2, "--config", config]
        environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        command = list(map(str, [*command, "--out", tmp_path / name]))
        return subprocess.Popen(
            command, env=os.environ | environment, stderr=subprocess.PIPE, text=True
        )

    def finish(*processes):
        try:
            for process in processes:
                err = process.communicate(timeout=400)[1]
                assert process.returncode == 0, err
        finally:
            for process in processes:
                process.kill()

    for devices in (1, 4, 8):
        finish(start(str(devices), devices))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    finish(*(start("two", 2, JAXUQ_DISTRIBUTED=f"{address},2,{index}") for index in range(2)))

    expected = load_file(tmp_path / "1" / "members-0.safetensors")
    for name in ("4", "8", "two"):
        found = load_file(tmp_path / name / "members-0.safetensors")
        for weight in expected:
            # The key's bias has no true gradient, so Adam only follows its rounding noise.
            if not weight.endswith("key_bias"):
                np.testing.assert_allclose(
                    found[weight], expected[weight], atol=1e-4, err_msg=weight
                )
