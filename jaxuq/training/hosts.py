"""Agreeing among the processes of a run on several hosts. One process agrees with itself."""

import secrets
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils


def from_each_process(array: np.ndarray) -> np.ndarray:
    """`[process, ...]`."""
    return multihost_utils.process_allgather(array) if jax.process_count() > 1 else array[None]


def agreed(*wishes: int) -> list[int]:
    """The greatest of each over the processes, which must save and stop at the same step."""
    return from_each_process(np.array(wishes, np.int32)).max(axis=0).tolist()


def share_a_disk(folder: Path) -> bool:
    """Whether every process sees a file that the first one puts in `folder`."""
    if jax.process_count() == 1:
        return True
    probe = folder / f".probe-{agreed(secrets.randbits(31))[0]}"
    if jax.process_index() == 0:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
    multihost_utils.sync_global_devices("probe written")
    seen = from_each_process(np.array(probe.exists()))
    if jax.process_index() == 0:
        probe.unlink()
    return bool(seen.all())
