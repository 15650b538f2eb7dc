"""Agreeing among the processes of a run on several hosts. One process agrees with itself."""

import secrets
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils


def from_each_process(array: np.ndarray) -> np.ndarray:
    """`[process, ...]`."""
    return multihost_utils.process_allgather(array) if jax.process_count() > 1 else array[None]


def from_first_process(value: Any) -> Any:
    """The first process's array. The others give one of the same shape."""
    if jax.process_count() == 1:
        return value
    array = np.asarray(value)
    return multihost_utils.broadcast_one_to_all(array).astype(array.dtype)


def share_a_disk(folder: Path) -> bool:
    """Whether every process sees a file that the first one puts in `folder`."""
    if jax.process_count() == 1:
        return True
    probe = folder / f".probe-{from_first_process(np.int32(secrets.randbits(31)))}"
    if jax.process_index() == 0:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
    multihost_utils.sync_global_devices("probe written")
    seen = from_each_process(np.array(probe.exists()))
    if jax.process_index() == 0:
        probe.unlink()
    return bool(seen.all())
