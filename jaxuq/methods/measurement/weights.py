"""A trained ensemble's variables as the named arrays of a saved model, and back."""

from typing import Any

import numpy as np
from flax import nnx

from jaxuq.methods.measurement.method import State
from jaxuq.methods.measurement.mlp import TrainingOnly
from jaxuq.training import EnsembleState, Members

# Arrays under the first prefix have members on axis 0. Those under the second are kept once.
_STACKED, _ONCE = "weights/", "once/"
_SAVED = nnx.All(nnx.Not(TrainingOnly), nnx.Not(nnx.RngState))


def weights_of(trained: EnsembleState) -> State:
    groups = {_STACKED: [trained.params, trained.buffers], _ONCE: [trained.tied, trained.shared]}
    return {
        prefix + _name(path): np.asarray(variable[...])
        for prefix, states in groups.items()
        for state in filter(None, states)
        for path, variable in nnx.to_flat_state(nnx.filter_state(state, _SAVED))
    }


def split_weights(state: State) -> tuple[State, State]:
    """The arrays that have members on axis 0, and those kept once, by their variables' names."""

    def under(prefix: str) -> State:
        return {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}

    return under(_STACKED), under(_ONCE)


def as_members(module: nnx.Module, stacked: State, once: State) -> Members:
    """Members of the structure of `module`, with these arrays."""
    paths, arrays = nnx.to_flat_state(nnx.state(module, _SAVED)).paths, stacked | once
    nnx.update(module, nnx.from_flat_state({path: arrays[_name(path)] for path in paths}))
    graph, variables = nnx.split(module)
    own, common = nnx.split_state(variables, lambda path, _: _name(path) in stacked, ...)
    return Members(graph, max(map(len, stacked.values())), own, None, None, common)


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path))
