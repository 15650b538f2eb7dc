"""Arrays in one safetensors file: a finished ensemble, or a whole checkpoint of format 1.

Format 1 was written by the first process alone, which therefore hands it to the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from jaxuq.core.errors import InputError
from jaxuq.core.files import atomic_file
from jaxuq.training.hosts import from_first_process


class AnotherRun(InputError):
    """A checkpoint is of other data or settings."""


def another_run(path: Path) -> InputError:
    return AnotherRun(
        f"The checkpoint {path} was made with other data or settings. Resume with the same ones, "
        "or start afresh: name another folder, or give --overwrite and no --resume."
    )


@dataclass(frozen=True)
class SingleFile:
    """`identity` is a fingerprint of the data and settings. Another run's file is refused."""

    path: Path
    identity: str

    @staticmethod
    def format_of(path: Path) -> str | None:
        """None for any other file."""
        if path.suffix != ".safetensors" or not path.is_file():
            return None
        try:
            with safe_open(path, "np") as file:
                notes = file.metadata() or {}
        except SafetensorError:
            return None
        return notes.get("format") if "identity" in notes else None

    def write(self, arrays: dict[str, np.ndarray], version: int) -> None:
        """Every process writes it, since their disks may differ. They write the same bytes."""
        # safetensors scrambles an array that is not contiguous.
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        with atomic_file(self.path, overwrite=True) as draft:
            save_file(arrays, draft, {"format": str(version), "identity": self.identity})

    def read(self) -> dict[str, np.ndarray]:
        with self._open() as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118

    def shapes(self, wanted: dict[str, Any], old_name: Callable[[str], str]) -> dict[str, Any]:
        """The saved shape of each wanted leaf that the file has."""
        if not self.path.exists():  # another host has it, and checks it
            return {name: leaf.shape for name, leaf in wanted.items()}
        with self._open() as file:
            held = set(file.keys())
            names = (name for name in wanted if old_name(name) in held)
            return {name: tuple(file.get_slice(old_name(name)).get_shape()) for name in names}

    def read_state(
        self, wanted: dict[str, Any], old_name: Callable[[str], str]
    ) -> tuple[dict[str, jax.Array], int]:
        """The leaves, placed as `wanted` says, and the run's position."""
        arrays: dict[str, jax.Array] = {}
        for name, leaf in wanted.items():
            array = self._read_one(old_name(name), np.zeros(leaf.shape, leaf.dtype))
            arrays[name] = jax.make_array_from_callback(
                leaf.shape, leaf.sharding, array.__getitem__
            )
        return arrays, int(self._read_one("position", np.zeros(1, np.int32))[0])

    def _read_one(self, name: str, into: np.ndarray) -> np.ndarray:
        """Spare members stay 0. The file is opened anew, so that its pages do not pile up."""
        if jax.process_index() == 0:
            with self._open() as file:
                saved = np.atleast_1d(file.get_tensor(name))
                into[: len(saved)] = saved
        return from_first_process(into)

    def _open(self) -> Any:
        try:
            file = safe_open(self.path, "np")
        except SafetensorError as error:
            raise InputError(f"The checkpoint {self.path} is damaged ({error}).") from None
        notes = file.metadata() or {}
        if notes.get("format") not in ("1", "2"):
            raise InputError(f"The checkpoint {self.path} is from a newer jaxuq. Upgrade it.")
        if notes.get("identity") != self.identity:
            raise another_run(self.path.parent)
        return file
