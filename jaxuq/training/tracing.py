"""What a user's functions compute, read from their traced program."""

from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from jaxuq import __version__
from jaxuq.core.device import this_device
from jaxuq.core.identity import fingerprint
from jaxuq.training.arrays import sampled
from jaxuq.training.members import MEMBER_AXIS


class Trace(NamedTuple):
    """A jaxpr, with members on the axis "member"."""

    program: Any

    @property
    def couples_members(self) -> bool:
        """Whether it uses the axis of members, so that all of them must run at once."""
        return any(
            MEMBER_AXIS in jax.tree.leaves([step.params.get("axes"), step.params.get("axis_name")])
            for program in _programs(self.program)
            for step in program.eqns
        )


def trace(function: Callable[..., Any], *arguments: Any) -> Trace:
    """On shapes alone, because members that a mesh spreads explicitly cannot be indexed."""

    def shape_of(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype, True))

    traced = jax.make_jaxpr(function, axis_env=[(MEMBER_AXIS, 2)])
    return Trace(traced(*jax.tree.map(shape_of, arguments)))


def optimizer_step(optimizer: optax.GradientTransformation, params: Any) -> Any:
    """A first update with made-up gradients, which is only good for tracing."""
    extras = {"value": jax.numpy.float32(1), "grad": params, "value_fn": optax.tree.norm}
    update = optax.with_extra_args_support(optimizer).update
    return update(params, optimizer.init(params), params, **extras)


def signature_of(traces: Sequence[Trace], arrays: Any) -> dict[str, Any]:
    """The operations and numbers of these traces, and of a tree of arrays, for a checkpoint.

    Other libraries or devices trace the same code otherwise, so `tracer` names these.
    """
    operations, constants = [], jax.tree.leaves(arrays)
    places: dict[Any, int] = {}
    for program in (inner for one in traces for inner in _programs(one.program)):
        constants += getattr(program, "consts", [])
        for step in program.eqns:
            constants += [variable.val for variable in step.invars if hasattr(variable, "val")]
            wiring = [
                -1 if hasattr(variable, "val") else places.setdefault(variable, len(places))
                for variable in (*step.invars, *step.outvars)
            ]
            settings = jax.tree.leaves(list(step.params.values()))
            plain = [value for value in settings if isinstance(value, int | float)]
            operations.append([step.primitive.name, wiring, plain])
    libraries, device = map(version, ("jax", "flax", "optax")), this_device()
    return {
        "tracer": [__version__, *libraries, device.platform, device.float32_products],
        "operations": fingerprint(operations),
        "numbers": [total for constant in constants for total in _totals(constant)],
    }


def same_computation(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """For two signatures. Processors differ in a constant's last digits."""
    return (
        first["operations"] == second["operations"]
        and len(first["numbers"]) == len(second["numbers"])
        and np.allclose(first["numbers"], second["numbers"], rtol=1e-5, atol=0, equal_nan=True)
    )


def _programs(program: Any) -> Iterator[Any]:
    yield program
    for step in program.eqns:
        for value in jax.tree.leaves(list(step.params.values())):
            if hasattr(value, "eqns"):
                yield from _programs(value)


def _totals(constant: Any) -> list[float]:
    """Sums in which nothing cancels, and in which each number's place counts."""
    values = sampled(constant).real.astype(float)
    values *= 1 + np.arange(values.size) % 13
    return [float(values.sum(where=side)) for side in (values > 0, values < 0)]
