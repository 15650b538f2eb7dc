"""`MODEL.checkpoint`: where `train` saves its progress, and what it may delete there."""

import logging
import re
from pathlib import Path

from jaxuq.core import InputError

logger = logging.getLogger(__name__)

# What training names its files and folders there.
_SAVED_RUN = re.compile(r"(state|members|tasks|restart)-[0-9]")


def checkpoint_folder(model: Path, *, resume: bool, overwrite: bool) -> Path:
    """The folder that this run saves to, and goes on from.

    A run that starts afresh gets a new folder inside the old one. So the stopped run stays whole
    until a model is saved, and `resume` takes the latest run that saved anything.
    """
    top = _top(model)
    if top.exists() and not top.is_dir():
        raise InputError(f"{top} is a file, and training needs that name. Choose another --out.")
    restarts = _restarts(top)
    is_used = any(_SAVED_RUN.match(path.name) for path in top.glob("*"))
    if resume:
        if not is_used:
            logger.warning("There is no checkpoint in %s, so training starts afresh.", top)
        saved = [folder for folder in restarts.values() if any(folder.iterdir())]
        return saved[-1] if saved else top
    if is_used and not overwrite:
        raise InputError(
            f"A stopped run left {top}. Give --resume to go on with it, or --overwrite to "
            "start afresh."
        )
    return top / f"restart-{max(restarts, default=0) + 1}" if is_used else top


def remove_stopped_runs(model: Path) -> None:
    """Call it once the model is saved. Whatever jaxuq did not write stays."""
    from jaxuq.training import remove_checkpoints  # Imports JAX.

    top = _top(model)
    for folder in (*_restarts(top).values(), top):
        remove_checkpoints(folder)


def _top(model: Path) -> Path:
    return Path(f"{model.resolve()}.checkpoint")


def _restarts(top: Path) -> dict[int, Path]:
    """By number, oldest first."""
    folders = (path for path in top.glob("restart-*") if path.is_dir() and not path.is_symlink())
    found = (folder for folder in folders if re.fullmatch(r"restart-[0-9]{1,9}", folder.name))
    return dict(sorted((int(folder.name.partition("-")[2]), folder) for folder in found))
