"""Saving a run so that it can go on, on any devices."""

import hashlib
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from jaxuq.core.errors import InputError
from jaxuq.data.files import atomic_file
from jaxuq.training.layout import to_host
from jaxuq.training.state import EnsembleState

FORMAT = "1"


def fingerprint(*parts: Any) -> str:
    """A digest of arrays, and of anything else by its `repr`."""
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(
            repr(part.shape).encode() + part.tobytes() if is_array else repr(part).encode()
        )
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    """One file that is replaced whole, so that a kill at any moment leaves the last good one.

    Attributes:
        path: The file. Training goes on from it if it exists.
        identity: A `fingerprint` of the data and settings. Another run's file is refused.
        seconds: The time between saves.
    """

    path: Path
    identity: str
    seconds: float = 120.0

    def write(self, arrays: dict[str, np.ndarray]) -> None:
        if jax.process_index() == 0:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
            with atomic_file(self.path, overwrite=True) as temporary:
                temporary.write_bytes(save(arrays, {"format": FORMAT, "identity": self.identity}))

    def read(self) -> dict[str, np.ndarray]:
        try:
            with safe_open(self.path, "np") as file:
                notes, arrays = file.metadata() or {}, {n: file.get_tensor(n) for n in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(f"The checkpoint {self.path} is damaged ({error}).") from None
        if notes.get("format") != FORMAT:
            raise InputError(f"The checkpoint {self.path} is from a newer jaxuq. Upgrade it.")
        if notes.get("identity") != self.identity:
            raise InputError(
                f"The checkpoint in {self.path.parent} was made with other data or settings. "
                "Resume with the same ones, or start afresh with --overwrite and no --resume."
            )
        return arrays

    def save(self, state: EnsembleState, position: int) -> None:
        """Save the state after `position` steps of the plan."""
        raw = jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, _own(state))
        arrays = {_name(keys): leaf for keys, leaf in jax.tree.leaves_with_path(to_host(raw))}
        self.write(arrays | {"position": np.array(position)})

    def restore(self, like: EnsembleState) -> tuple[EnsembleState, int]:
        """The saved state, with the structure of `like`, and its position."""
        arrays = self.read()

        def fill(keys: Any, leaf: Any) -> Any:
            array: Any = arrays[_name(keys)]
            return jax.random.wrap_key_data(array) if _is_key(leaf) else array

        state = jax.tree.map_with_path(fill, _own(like))
        return state.replace(shared=like.shared), int(arrays["position"])


def _own(state: EnsembleState) -> EnsembleState:
    return state.replace(shared=None)


def _name(keys: Any) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator="/")


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


@contextmanager
def deferred_signals(enabled: bool) -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and received:
            raise KeyboardInterrupt
        received.append(number)

    allowed = enabled and threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if allowed else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
