"""A sweep of 64 learning rates as one jaxuq program, against a PyTorch loop and torch.func.vmap.

python experiments/sweep_speed.py --out experiments/results/sweep_speed.json

Every side trains the same 8-32-32-1 network from the same weights with Adam, on batches of 32
rows that all rates share. The sides that step by hand get the same batches, so their losses must
agree; `fit_ensemble` shuffles for itself. PyTorch runs eagerly: under vmap on its better number
of threads, and in the loop on one. The loop's runs all take the same work, so every eighth is run
and the time multiplied by eight.
"""

import argparse
import json
import os
import sys
import time
from itertools import pairwise
from pathlib import Path

import jax
import numpy as np
import optax
import torch
from flax import nnx

from jaxuq import apply_ensemble, fit_ensemble, init_ensemble, make_train_step

RATES = np.geomspace(1e-5, 1e-2, 64)
ROWS, BATCH = 3200, 32
LOOP_EVERY = 8
generator = np.random.default_rng(0)
X = generator.normal(size=(ROWS, 8)).astype(np.float32)
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
WIDTHS = list(pairwise([8, 32, 32, 1]))
KERNELS = [generator.normal(0, n**-0.5, (n, m)).astype(np.float32) for n, m in WIDTHS]
OPTIMIZER = optax.inject_hyperparams(optax.adam)(learning_rate=0.0)


def make_module(rngs):
    first, second, last = (
        nnx.Linear(*kernel.shape, kernel_init=lambda *_, kernel=kernel: kernel, rngs=rngs)
        for kernel in KERNELS
    )
    return nnx.Sequential(first, nnx.relu, second, nnx.relu, last)


def loss(module, batch, key):
    return (module(batch["x"])[:, 0] - batch["y"]) ** 2


STEP = make_train_step(loss, OPTIMIZER, same_batch=True)


def new_state():
    rates = {"learning_rate": RATES}
    return init_ensemble(make_module, OPTIMIZER, jax.random.key(0), 64, hyperparameters=rates)


def batches(x, y, epochs):
    for _ in range(epochs):
        for start in range(0, ROWS, BATCH):
            yield x[start : start + BATCH], y[start : start + BATCH]


def jaxuq_fit(epochs):
    options = {"epochs": epochs, "batch_size": BATCH, "same_batch": True, "keep_programs": True}
    state = fit_ensemble(new_state(), loss, OPTIMIZER, {"x": X, "y": Y}, **options)
    return np.asarray(apply_ensemble(state, X))[..., 0]


def jaxuq_steps(epochs):
    state = new_state()
    for x, y in batches(X, Y, epochs):
        state, _ = STEP(state, {"x": x, "y": y})
    return np.asarray(apply_ensemble(state, X))[..., 0]


def torch_weights(*members):
    arrays = [array for kernel in KERNELS for array in (kernel, 0 * kernel[0])]
    return [torch.tensor(np.tile(a, (*members, *[1] * a.ndim)), requires_grad=True) for a in arrays]


def forward(weights, x):
    for depth, (kernel, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        x = torch.addmm(bias, x.relu() if depth else x, kernel)
    return x[:, 0]


def torch_loop(epochs):
    outputs = []
    for rate in RATES[::LOOP_EVERY]:
        weights = torch_weights()
        optimizer = torch.optim.Adam(weights, rate, fused=True)
        for x, y in batches(torch.tensor(X), torch.tensor(Y), epochs):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(forward(weights, x), y).backward()
            optimizer.step()
        outputs.append(forward(weights, torch.tensor(X)).detach().numpy())
    return np.stack(outputs)


def torch_vmap(epochs):
    """PyTorch's Adam has one rate a tensor, so the fused step makes a direction to be scaled."""
    weights = torch_weights(len(RATES))
    rates = [torch.tensor(RATES).float().reshape(-1, *[1] * (w.ndim - 1)) for w in weights]
    directions = [torch.zeros_like(weight) for weight in weights]
    optimizer = torch.optim.Adam(directions, lr=1.0, fused=True)
    forward_all = torch.func.vmap(forward, (0, None))
    for x, y in batches(torch.tensor(X), torch.tensor(Y), epochs):
        total = (forward_all(weights, x) - y).square().mean(1).sum()
        gradients = torch.autograd.grad(total, weights)
        for direction, gradient in zip(directions, gradients, strict=True):
            direction.grad = gradient.contiguous()
        optimizer.step()
        with torch.no_grad():
            torch._foreach_addcmul_(weights, directions, rates)
            torch._foreach_zero_(directions)
    return forward_all(weights, torch.tensor(X)).detach().numpy()


def timed(run, epochs, every=1):
    """`run` trains every `every`-th rate. The loss is over the rates that all sides train."""
    started = time.perf_counter()
    errors = np.square(run(epochs) - Y).mean(axis=1)
    seconds = (time.perf_counter() - started) * every
    loss = np.median(errors[:: LOOP_EVERY // every])
    found = {"seconds": round(seconds, 2), "median_loss": round(float(loss), 4)}
    print(run.__name__, found, file=sys.stderr, flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20, help="of 100 steps each")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    epochs, cores = arguments.epochs, len(os.sched_getaffinity(0))
    jax.config.update("jax_enable_compilation_cache", False)
    sides = {}
    for name, run in (("fit_ensemble", jaxuq_fit), ("make_train_step", jaxuq_steps)):
        jax.clear_caches()
        sides[f"{name}, compiling"] = timed(run, epochs)
        sides[name] = timed(run, epochs)
    torch_vmap(1)  # The first optimizer imports much of PyTorch, which is no part of the work.
    tries = []
    for threads in (cores, 1):
        torch.set_num_threads(threads)
        tries.append(timed(torch_vmap, epochs) | {"threads": threads})
    peers = {
        "torch.func.vmap": min(tries, key=lambda found: found["seconds"]),
        "PyTorch loop": timed(torch_loop, epochs, LOOP_EVERY) | {"threads": 1},
    }
    for side in sides.values():
        for name, peer in peers.items():
            side[f"times as fast as {name}"] = round(peer["seconds"] / side["seconds"], 2)
    result = {"rates": len(RATES), "steps": epochs * ROWS // BATCH, "cores": cores}
    result |= {"jax": jax.__version__, "torch": torch.__version__} | sides | peers
    print(text := json.dumps(result, indent=2))
    if arguments.out:
        arguments.out.write_text(text + "\n")


if __name__ == "__main__":
    main()
