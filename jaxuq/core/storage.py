"""The model folder: `model.json`, `.safetensors` files and perhaps a tokenizer. No pickle."""

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from jaxuq import __version__
from jaxuq.core.errors import InputError
from jaxuq.core.files import atomic_folder
from jaxuq.core.migrations import FORMAT
from jaxuq.core.migrations.models import upgraded_arrays, upgraded_description

Arrays = Mapping[str, np.ndarray]


def save_model(
    path: str | PathLike[str],
    kind: str,
    description: dict[str, Any],
    arrays: Mapping[str, Arrays | Callable[[], Arrays]],
    *,
    overwrite: bool,
    write_more: Callable[[Path], None] | None = None,
) -> None:
    """Write a model whole or not at all. A function in `arrays` is called in its turn."""
    path = Path(path)
    check_replaceable(path)
    with atomic_folder(path, overwrite=overwrite) as folder:
        for stem, named in arrays.items():
            items = (named() if callable(named) else named).items()
            # safetensors scrambles an array that is not contiguous.
            contiguous = {name: np.asarray(array, order="C") for name, array in items}
            file = folder / f"{stem}.safetensors"
            save_file(contiguous, file)
            file.chmod(folder.stat().st_mode & 0o666)  # safetensors lets only its owner read it
        if write_more is not None:
            write_more(folder)
        files = sorted(file for file in folder.rglob("*") if file.is_file())
        head = {"format": FORMAT, "jaxuq": __version__, "kind": kind}
        digests = {file.relative_to(folder).as_posix(): _digest(file) for file in files}
        text = json.dumps(head | description | {"files": digests}, indent=2, ensure_ascii=False)
        (folder / "model.json").write_text(text + "\n", encoding="utf-8")
        if own := _own_files(path):
            _keep_other_files(path, folder, own)


def check_replaceable(path: Path) -> None:
    """Even when asked to overwrite, never take a folder of other things for a model."""
    if path.is_dir() and any(path.iterdir()) and _own_files(path) is None:
        raise InputError(f"{path} holds files and is not a jaxuq model. Choose another folder.")


def _own_files(model: Path) -> set[Path] | None:
    """The files that jaxuq wrote in a folder, or None if it holds no model of jaxuq's."""
    try:
        description = json.loads((model / "model.json").read_bytes())
        names = ["model.json", *description["files"]]
        return {model / name for name in names} if "jaxuq" in description else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def _keep_other_files(old: Path, new: Path, own: set[Path]) -> None:
    """Copy what someone else put in a model's folder into the folder that replaces it."""
    for path in sorted(set(old.iterdir()) - own):
        copy = new / path.name
        is_folder = path.is_dir() and not path.is_symlink()
        if is_folder and any(file.is_relative_to(path) for file in own):
            _keep_other_files(path, copy, own)
            continue
        if copy.exists():
            raise InputError(f"{path} is not jaxuq's, and the new model needs its name. Move it.")
        new.mkdir(parents=True, exist_ok=True)
        if is_folder:
            shutil.copytree(path, copy, symlinks=True)
        else:
            shutil.copy2(path, copy, follow_symlinks=False)


@dataclass(frozen=True)
class StoredModel:
    """An opened model folder, in today's format. A file is checked and read when asked for."""

    path: Path
    kind: str
    description: dict[str, Any]

    def arrays(self, stem: str) -> dict[str, np.ndarray]:
        return upgraded_arrays(self.description, stem, self._read)

    def _read(self, stem: str) -> dict[str, np.ndarray]:
        self.verify(f"{stem}.safetensors")
        return load_file(self.path / f"{stem}.safetensors")

    def verify(self, prefix: str) -> None:
        """Check the files whose names start with `prefix` against their recorded digests."""
        for name, digest in self.description["files"].items():
            if name.startswith(prefix) and _digest(self.path / name) != digest:
                raise InputError(
                    f"The model {self.path} is damaged: {name} has changed since it was saved. "
                    "Copy the folder again."
                )


def open_model(path: str | PathLike[str], kind: str | None = None) -> StoredModel:
    """Read `model.json`, refusing a folder that is incomplete, newer or of another kind."""
    path = Path(path)
    if not (path / "model.json").is_file():
        why = "has no model.json" if path.is_dir() else "is not a folder"
        raise InputError(f"{path} {why}, so it is not a jaxuq model.")
    try:
        description = json.loads((path / "model.json").read_text(encoding="utf-8"))
        if description["format"] > FORMAT:
            raise InputError(
                f"The model {path} has format {description['format']}, which is newer than this "
                f"jaxuq ({__version__}) reads. Upgrade jaxuq."
            )
        found, files = description["kind"], list(description["files"])
        description = upgraded_description(description)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"The model {path} is damaged: model.json: {error!r}.") from None
    if missing := [name for name in files if not (path / name).is_file()]:
        raise InputError(f"The model {path} is incomplete: it lacks {', '.join(missing)}.")
    if kind is not None and found != kind:
        raise InputError(f"The model {path} is a {found}, not a {kind}.")
    return StoredModel(path, found, description)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
