"""Devices and processes change speed and memory, never the result."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.text.spread_run import fit, outputs_of

ROOT = Path(__file__).parents[2]


def start(*arguments, devices, **environment):
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(*processes):
    try:
        for process in processes:
            output = process.communicate(timeout=600)[0]
            assert process.returncode == 0, output
    finally:
        for process in processes:
            process.kill()


def test_on_eight_simulated_devices():
    """JAX fixes its devices when it starts, so those tests run in a process of their own."""
    files = (
        "tests/text/eight_devices.py",
        "tests/training/default_mesh.py",
        "tests/methods/measurement/several_devices.py",
    )
    finish(start("pytest", *files, devices=8))


def test_two_hosts_stop_and_resume_to_what_one_gives_on_one_disk_or_two(tiny_encoder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [
        start(
            *("tests.text.one_host", tiny_encoder, tmp_path / f"{index}.npy"),
            *(tmp_path / "shared", tmp_path / f"own-{index}"),
            devices=2,
            JAXUQ_DISTRIBUTED=f"{address},2,{index}",
        )
        for index in range(2)
    ]
    finish(*hosts)
    expected = outputs_of(fit(tiny_encoder, members=3))
    for index in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"{index}.npy"), [expected] * 2, atol=1e-4)
