"""An ensemble's state as a model folder."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxuq.core.errors import InputError
from jaxuq.core.storage import open_model, save_model
from jaxuq.training.arrays import leaf_name, named_leaves, to_host, typed_like
from jaxuq.training.state import EnsembleState, init_ensemble

_KIND = "ensemble"


def save_ensemble(
    state: EnsembleState, folder: str | PathLike[str], *, overwrite: bool = False
) -> None:
    """Write the weights and the optimizer's state, whole or not at all. No code is saved."""
    arrays = named_leaves(to_host(state.take(range(state.members)) if state.padding else state))
    if jax.process_index() == 0:
        files = {"state": {name: np.asarray(array) for name, array in arrays.items()}}
        save_model(folder, _KIND, {"members": state.members}, files, overwrite=overwrite)


def load_ensemble(
    folder: str | PathLike[str], like: EnsembleState | Callable[[nnx.Rngs], nnx.Module]
) -> EnsembleState:
    """The saved ensemble. A folder holds no code, so `like` gives the structure.

    To predict, `like` is your `make_module`, and only the weights are loaded. To train on, it is a
    state from the same `init_ensemble` call, and the optimizer's state is loaded too.
    """
    stored = open_model(folder, _KIND)
    arrays = stored.arrays("state")
    if not isinstance(like, EnsembleState):
        start = partial(init_ensemble, like, None, members=stored.description["members"])
        like = jax.eval_shape(start, jax.random.key(0))
    assert isinstance(like, EnsembleState)
    if like.opt_state is None:
        optimizers = ("opt_state/", "tied_opt_state/")
        arrays = {name: array for name, array in arrays.items() if not name.startswith(optimizers)}
    return jax.device_put(fill_leaves(like, arrays, "like", folder))


def fill_leaves(like: Any, arrays: dict[str, np.ndarray], argument: str, source: Any) -> Any:
    """`like` with the arrays of the same names. A mismatch is blamed on the `argument`."""
    wanted = jax.eval_shape(named_leaves, like)
    for name in sorted(wanted.keys() | arrays.keys()):
        saved, needed = (_describe(leaves.get(name)) for leaves in (arrays, wanted))
        if saved != needed:
            raise InputError(
                f"{argument} does not match what was saved in {source}: "
                f"{name.removesuffix('/value')} is {saved} there, and {needed} here."
            )
    return jax.tree.map_with_path(
        lambda path, leaf: typed_like(leaf, arrays[leaf_name(path)]), like
    )


def _describe(leaf: Any) -> str:
    return "absent" if leaf is None else f"{leaf.dtype}{list(leaf.shape)}"
