"""Saving a run so that it can go on, on any devices.

A checkpoint is a folder with `run.json`, which says whose run it is, and the state at one or
two steps, in Orbax's format. Format 1 was a single file, which is still read.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxuq.core.errors import InputError
from jaxuq.core.files import atomic_file
from jaxuq.training.array_store import ArrayStore
from jaxuq.training.arrays import leaf_name, named_leaves, typed_like
from jaxuq.training.hosts import from_each_process, from_first_process, share_a_disk
from jaxuq.training.single_file import SingleFile, another_run
from jaxuq.training.state import EnsembleState

FORMAT = 2
_RECORD = "run.json"


def fingerprint(*parts: Any) -> str:
    """A digest of arrays, and of anything else by its `repr`."""
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(
            repr(part.shape).encode() + part.tobytes() if is_array else repr(part).encode()
        )
    return digest.hexdigest()


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def as_repr(name: str, /, **fields: Any) -> str:
    """Stands in a `fingerprint` for a dataclass with this name and these fields."""
    return _Verbatim(f"{name}({', '.join(f'{key}={value!r}' for key, value in fields.items())})")


@dataclass
class Checkpoint:
    """A step appears whole or not at all, so a kill at any moment leaves the last good one.

    Attributes:
        path: The folder. Training goes on from what it holds.
        identity: A `fingerprint` of the data and settings. Another run's folder is refused.
        seconds: The time between saves.
        at_end: Whether to save the last step too.
        format_1_name: What a leaf was called in format 1, whose file is `path.safetensors`.
    """

    path: Path
    identity: str
    seconds: float = 120.0
    at_end: bool = False
    format_1_name: Callable[[str], str] = field(default=str)

    def save(self, state: EnsembleState, position: int) -> None:
        """Start saving the state after `position` steps. `wait` sees it finished."""
        self.wait()
        if self._tends_folder and not (self._folder / _RECORD).exists():
            record = {"format": FORMAT, "identity": self.identity, "hosts": self._hosts}
            with atomic_file(self._folder / _RECORD, overwrite=True) as draft:
                draft.write_text(json.dumps(record) + "\n", encoding="utf-8")
        self._store.start_writing(self._folder / f"step-{position}", _saved_leaves(state))
        if not self._store.is_writing:
            self.wait()

    def wait(self) -> None:
        """Finish a save, and only then drop the steps before it."""
        if self._store.finish_writing() and self._tends_folder:
            for position in self._positions()[:-1]:
                _remove_step(self._folder / f"step-{position}")
            self._format_1.path.unlink(missing_ok=True)

    def restore(self, like: EnsembleState) -> tuple[EnsembleState, int] | None:
        """The saved state, placed as `like` is, and its position; None if nothing was saved.

        `like` gives up its arrays first, so that memory never holds both.
        """
        self._check_record()
        # A kill may have reached one host a step later than another.
        latest = from_each_process(np.array([0, 0, *self._positions()][-2:]))
        position = max((n for n in latest[0] if (latest == n).any(axis=1).all()), default=0)
        if self._tends_folder:
            for later in (n for n in self._positions() if n > position):
                _remove_step(self._folder / f"step-{later}")
        if not position and not from_first_process(self._format_1.path.exists()):
            return None

        leaves = _saved_leaves(like)
        wanted = {
            name: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=leaf.sharding)
            for name, leaf in leaves.items()
        }
        stacked = set(named_leaves(like.stacked()))
        if position:
            step = self._folder / f"step-{position}"
            self._check_shapes(self._store.shapes(step), wanted, stacked, like.members)
        else:
            shapes = self._format_1.shapes(wanted, self.format_1_name)
            self._check_shapes(shapes, wanted, stacked, like.members)
        for leaf in leaves.values():
            leaf.delete()
        if position:
            arrays = self._store.read(step, wanted)
        else:
            arrays, position = self._format_1.read_state(wanted, self.format_1_name)

        def fill(path: Any, leaf: Any) -> Any:
            return typed_like(leaf, arrays[leaf_name(path)]) if leaf.size else leaf

        state = jax.tree.map_with_path(fill, like.replace(shared=None))
        return state.replace(shared=like.shared), int(position)

    def remove(self) -> None:
        if self._tends_folder:
            self._format_1.path.unlink(missing_ok=True)
            _remove_run(self._folder)
            _remove_if_empty(self.path)

    @cached_property
    def _shared_disk(self) -> bool:
        return share_a_disk(self.path.parent)

    @cached_property
    def _store(self) -> ArrayStore:
        return ArrayStore(self._shared_disk)

    @property
    def _folder(self) -> Path:
        """Hosts with disks of their own each keep the part that their devices hold."""
        return self.path if self._shared_disk else self.path / f"process-{jax.process_index()}"

    @property
    def _tends_folder(self) -> bool:
        return not self._shared_disk or jax.process_index() == 0

    @property
    def _hosts(self) -> list[int] | None:
        return None if self._shared_disk else [jax.process_count(), jax.device_count()]

    @property
    def _format_1(self) -> SingleFile:
        return SingleFile(self.path.with_name(f"{self.path.name}.safetensors"), self.identity)

    def _positions(self) -> list[int]:
        names = (path.name for path in self._folder.glob("step-*"))
        return sorted(int(name[5:]) for name in names if name[5:].isdecimal())

    def _check_record(self) -> None:
        folders = [self.path, *self.path.glob("process-*")]
        for path in (folder / _RECORD for folder in folders if (folder / _RECORD).exists()):
            record = _read_record(path)
            if record is None:
                raise InputError(f"The checkpoint {self.path} is damaged: {path} cannot be read.")
            if record["format"] > FORMAT:
                raise InputError(f"The checkpoint {self.path} is from a newer jaxuq. Upgrade it.")
            if record["identity"] != self.identity:
                raise another_run(self.path)
            if record["hosts"] != self._hosts:
                raise InputError(
                    f"The checkpoint {self.path} lies on other hosts' disks too, or they cannot "
                    "read it. Resume on the hosts and devices that made it."
                )

    def _check_shapes(
        self, found: dict[str, Any], wanted: dict[str, Any], stacked: set[str], members: int
    ) -> None:
        for name in sorted(found.keys() | wanted.keys()):
            saved, needed = found.get(name), wanted[name].shape if name in wanted else None
            if saved and needed and name in stacked and saved[0] >= members:
                saved = (needed[0], *saved[1:])  # other devices may have had other spares
            if saved != needed:
                raise InputError(
                    f"The checkpoint {self.path} does not fit this model: {name} has the shape "
                    f"{found.get(name)} there, and {needed} here."
                )


def remove_checkpoints(folder: Path) -> None:
    """Delete what jaxuq's checkpoints left in `folder`, and the folder if nothing else is there."""
    if not folder.is_dir():
        return
    for path in list(folder.iterdir()):
        if SingleFile.format_of(path):
            path.unlink()
        elif path.is_dir() and not path.is_symlink():
            parts = [
                part for part in (*path.glob("process-*"), path) if _read_record(part / _RECORD)
            ]
            for part in parts:
                _remove_run(part)
            if parts:
                _remove_if_empty(path)
    _remove_if_empty(folder)


def _saved_leaves(state: EnsembleState) -> dict[str, Any]:
    return {n: leaf for n, leaf in named_leaves(state.replace(shared=None)).items() if leaf.size}


def _read_record(path: Path) -> dict[str, Any] | None:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        return record if {"format", "identity", "hosts"} <= record.keys() else None
    except (OSError, ValueError, AttributeError):
        return None


def _remove_step(path: Path) -> None:
    # Renamed first, so that a kill cannot leave half a step under a whole one's name.
    shutil.rmtree(path.rename(path.with_name(f"{path.name}.old")))


def _remove_run(folder: Path) -> None:
    if (folder / _RECORD).exists():
        for step in folder.glob("step-*"):
            if re.match(r"step-\d+($|\.old|\.orbax)", step.name):
                shutil.rmtree(step)
        (folder / _RECORD).unlink()
        _remove_if_empty(folder)


def _remove_if_empty(folder: Path) -> None:
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
