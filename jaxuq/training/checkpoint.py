"""Saving a run so that it can go on, on any devices.

A checkpoint is a folder with `run.json`, which says whose run it is, and the latest state in
Orbax's format.
"""

import json
import logging
import re
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors.numpy import load_file, save_file

from jaxuq.core.errors import CheckpointMismatch, InputError, TrainingStopped
from jaxuq.core.files import atomic_file
from jaxuq.core.migrations import FORMAT
from jaxuq.core.migrations import checkpoints as earlier
from jaxuq.core.migrations.checkpoints import Recipe, recipe_of
from jaxuq.core.migrations.models import upgraded_members
from jaxuq.training.array_store import ArrayStore
from jaxuq.training.arrays import (
    agreed,
    from_each_process,
    leaf_name,
    named_leaves,
    share_a_disk,
    to_host,
    typed_like,
)
from jaxuq.training.layout import Layout
from jaxuq.training.state import EnsembleState
from jaxuq.training.tracing import same_computation

logger = logging.getLogger(__name__)
_RECORD = "run.json"


def recipe_at(path: Path | None) -> Recipe:
    """How the run that saves to `path`, or into it, must train: as it began."""
    if path is None:
        return Recipe()
    return recipe_of(int(from_each_process(np.array([earlier.format_that_began(path)])).min()))


@dataclass
class Checkpoint:
    """A step appears whole or not at all, so a kill at any moment leaves the last good one.

    Attributes:
        path: The folder. Training goes on from what it holds.
        identity: A digest of the data and settings. Another run's folder is refused.
        seconds: The time between saves.
        at_end: Whether to save the last step too.
        recipe: From `recipe_at`.
        signature: Of the caller's own functions. A folder of others is refused.
        signal: The number of a signal that waits for the run to be saved, or 0.
    """

    path: Path
    identity: str
    seconds: float = 120.0
    at_end: bool = False
    recipe: Recipe = field(default_factory=Recipe)
    signature: dict[str, Any] | None = None
    signal: int = field(default=0, init=False)

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM wait for the block's end. A second Ctrl-C interrupts at once."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        previous = {number: signal.signal(number, self._note_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
            received, self.signal = self.signal, 0
        if stop := agreed(received)[0]:
            raise TrainingStopped(stop)

    def _note_signal(self, number: int, frame: Any) -> None:
        if number == signal.SIGINT and self.signal:
            raise KeyboardInterrupt
        self.signal = number

    def save(self, state: EnsembleState, losses: jax.Array, position: int) -> None:
        """Start saving the state after `position` steps. `wait` sees it finished."""
        self.wait()
        if self._tends_folder:
            record = self._notes | {"hosts": self._hosts, "signature": self.signature}
            with atomic_file(self._folder / _RECORD, overwrite=True) as draft:
                draft.write_text(json.dumps(record) + "\n", encoding="utf-8")
        if not self._store.start_writing(position, _saved_leaves(state) | {"losses": losses}):
            self.wait()

    def wait(self) -> None:
        """Finish a save, and only then drop the state before it."""
        if self._store.finish_writing() and self._tends_folder:
            earlier.remove_earlier_state(self.path, self._folder)

    def restore(
        self, like: EnsembleState, layout: Layout
    ) -> tuple[EnsembleState, np.ndarray | None, int] | None:
        """The saved state, placed as `like` is, its losses and its position, if any.

        `like` gives up its arrays first, so that memory never holds both.
        """
        self._check_record()
        steps = earlier.earlier_steps(self._folder) | self._store.steps()
        read: Any
        if position := self._common_position(steps):
            shapes = self._store.shapes(steps[position])
            read = partial(self._store.read, steps[position])
        elif (file := earlier.EarlierFile(self.path)).position:
            self._check_notes(file.notes)
            position, shapes, read = file.position, file.shapes, file.read
        else:
            return None

        leaves, stacked = _saved_leaves(like), named_leaves(like.stacked())
        names = {name: stored for name in leaves if (stored := earlier.stored_name(name, shapes))}
        wanted = {}
        for name, stored in names.items():
            leaf = leaves[name]
            self._check_shape(name, shapes.get(stored), leaf.shape, name in stacked)
            wanted[stored] = jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=leaf.sharding)
        if "losses" in shapes:
            whole = layout.place(np.float32(0)).sharding
            wanted["losses"] = jax.ShapeDtypeStruct(shapes["losses"], np.float32, sharding=whole)
        for name in names:
            leaves[name].delete()
        arrays, used = read(wanted), set()

        def fill(path: Any, leaf: Any) -> Any:
            if (stored := names.get(leaf_name(path))) is None:
                return leaf
            # Donation needs every leaf in a buffer of its own.
            array = arrays[stored].copy() if stored in used else arrays[stored]
            used.add(stored)
            return typed_like(leaf, array)

        state = jax.tree.map_with_path(fill, like.replace(shared=None))
        return state.replace(shared=like.shared), to_host(arrays.get("losses")), position

    def finish(self, file: Path, arrays: dict[str, np.ndarray]) -> None:
        """Keep only the trained members, in `file`. Each process writes it: disks may differ."""
        # safetensors scrambles an array that is not contiguous.
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        with atomic_file(file, overwrite=True) as draft:
            save_file(arrays, draft, {name: str(note) for name, note in self._notes.items()})
        self.remove()

    def finished(self, file: Path, words: Any = None, tokens: int = 0) -> dict[str, np.ndarray]:
        """What `finish` wrote. A text ensemble trained the `words` of so many `tokens`."""
        if (notes := earlier.notes_of(file)) is None:
            raise InputError(f"The checkpoint {file} is damaged.")
        self._check_notes(notes)
        arrays = load_file(file)
        return arrays if words is None else upgraded_members(arrays, words, tokens)

    def remove(self) -> None:
        if self._tends_folder:
            earlier.remove_earlier_state(self.path, self._folder)
            _remove_run(self._folder)
            _remove_if_empty(self.path)

    @cached_property
    def _shared_disk(self) -> bool:
        return share_a_disk(self.path.parent)

    @cached_property
    def _store(self) -> ArrayStore:
        return ArrayStore(self._folder, self._shared_disk)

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
    def _notes(self) -> dict[str, Any]:
        return {"format": FORMAT, "identity": self.identity, "began": self.recipe.began}

    def _common_position(self, steps: dict[int, Path]) -> int:
        """A kill may have reached one host a step later than another, which drops that step."""
        latest = from_each_process(np.array([0, 0, *sorted(steps)][-2:]))
        position = max((n for n in latest[0] if (latest == n).any(axis=1).all()), default=0)
        for later, arrays in self._store.steps().items():
            if later > position and self._tends_folder:
                shutil.rmtree(arrays.parent)
        return int(position)

    def _check_record(self) -> None:
        folders = [self.path, *self.path.glob("process-*")]
        for path in (folder / _RECORD for folder in folders if (folder / _RECORD).exists()):
            record = _read_record(path)
            if record is None:
                raise InputError(f"The checkpoint {self.path} is damaged: {path} cannot be read.")
            self._check_notes(record)
            if record["hosts"] != self._hosts:
                raise InputError(
                    f"The checkpoint {self.path} lies on other hosts' disks too, or they cannot "
                    "read it. Resume on the hosts and devices that made it."
                )
            saved, ours = record.get("signature"), self.signature
            if ours is None or (saved and same_computation(saved, ours)):
                continue
            if saved and saved["tracer"] == ours["tracer"]:
                raise self._mismatch("another module, loss, optimizer or start")
            logger.warning(
                "The checkpoint %s is from other devices or versions, so its loss and optimizer "
                "cannot be compared with these.",
                self.path,
            )

    def _check_notes(self, notes: dict[str, Any]) -> None:
        if int(notes["format"]) > FORMAT:
            raise InputError(f"The checkpoint {self.path} is from a newer jaxuq. Upgrade it.")
        if notes["identity"] != self.identity:
            raise self._mismatch("other data or settings")

    def _mismatch(self, other: str) -> CheckpointMismatch:
        return CheckpointMismatch(
            f"The checkpoint {self.path} was made with {other}. Resume with the same ones, or "
            "start afresh in another folder."
        )

    def _check_shape(self, name: str, saved: Any, needed: tuple[int, ...], stacked: bool) -> None:
        # Other devices may have needed other padding on the axis of members.
        if saved is None or tuple(saved)[stacked:] != needed[stacked:]:
            raise InputError(
                f"The checkpoint {self.path} does not fit this model: {name} has the shape "
                f"{saved and tuple(saved)} there, and {needed} here."
            )


def remove_checkpoints(folder: Path) -> None:
    """Delete what jaxuq's checkpoints left in `folder`, and the folder if nothing else is there."""
    if not folder.is_dir():
        return
    for path in list(folder.iterdir()):
        if path.suffix == ".safetensors" and earlier.notes_of(path):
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


def _remove_run(folder: Path) -> None:
    if (folder / _RECORD).exists():
        earlier.remove_earlier_state(folder, folder)
        for step in folder.glob("step_*"):
            if re.match(r"step_\d+($|\.orbax)", step.name):
                shutil.rmtree(step)
        (folder / _RECORD).unlink()
        _remove_if_empty(folder)


def _remove_if_empty(folder: Path) -> None:
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
