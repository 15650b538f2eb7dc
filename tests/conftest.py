import gc
import logging
import os
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import pytest

from jaxuq.cli.main import main

# Before JAX is imported. The tests spend most of their time compiling tiny programs.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path.home() / ".cache" / "jaxuq-tests"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
if version("jaxlib").startswith("0.10."):  # XLA ends a process that has a flag it does not know
    quick = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", quick)
# Each worker has a core, and further threads would only spin.
for threads in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(threads, "1")
gc.set_threshold(50_000)  # as the command line does

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command line in this process: `cli("predict", model, table, "--out", path)`."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Outcome(ending.value.code or 0, *capsys.readouterr())

    monkeypatch.setattr(os, "environ", os.environ.copy())
    logger = logging.getLogger("jaxuq")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    return run


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from tests.tiny import write_encoder

    return write_encoder(tmp_path_factory.mktemp("encoder"))
