"""A UCI set's splits × 5 members as one vmapped program, against a PyTorch loop over them.

python experiments/uci_speed.py data/uci --out experiments/results/uci_speed.json

Both sides train `ensemble`'s plain members from the same weights on the same batches, with the same
loss, prior, clipping, schedule and choice of the best weights. jaxuq's time includes compiling.
PyTorch gets its fastest eager form for so small a network: one thread and fused Adam.
"""

import argparse
import json
import math
import os
import time
from pathlib import Path

import jax
import numpy as np
import torch

from jaxuq.measurement.regressor import Regressor, fit_many
from jaxuq.methods.measurement.ensemble import Ensemble
from jaxuq.methods.measurement.gradient_training import ROUND_STEPS, WARMUP, row_order
from jaxuq.methods.measurement.network import LEAST_VARIANCE
from jaxuq.tables.splits import split_rows

METHOD, MEMBERS, SEED = Ensemble(bins=0), 5, 0


def row_losses(outputs, y):
    variance = torch.nn.functional.softplus(outputs[:, 1]) + LEAST_VARIANCE
    return 0.5 * ((y - outputs[:, 0]) ** 2 / variance + variance.log())


def forward(weights, x):
    for depth, (kernel, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        x = torch.addmm(bias, torch.nn.functional.silu(x) if depth else x, kernel)
    return x


def torch_member(x, y, member, epochs):
    rows, held, _ = split_rows(
        np.zeros(len(x)), calibration=0, validation=METHOD.validation, seed=SEED
    )
    wanted = math.ceil(epochs * len(rows) / METHOD.batch_size)
    rounds = math.ceil(wanted / ROUND_STEPS)
    each = math.ceil(wanted / rounds)
    steps = rounds * each
    order = rows[row_order(len(rows), SEED, member, 0, steps * METHOD.batch_size, False)]
    batches = zip(*(part[order].split(METHOD.batch_size) for part in (x, y)), strict=True)

    start = METHOD.module(x.numpy(), 0, np.random.default_rng([SEED, member, 2]))
    arrays = [array[...] for layer in start.layers for array in (layer.kernel, layer.bias)]
    weights = [torch.tensor(array, requires_grad=True) for array in arrays]
    kernels, anchors = weights[::2], [torch.tensor(array) for array in arrays[::2]]
    optimizer = torch.optim.Adam(weights, fused=True)
    rising, best = max(WARMUP * steps, 1), (math.inf, None)
    for step, (batch_x, batch_y) in enumerate(batches):
        share = min((step + 1) / rising, (steps - step) / max(steps - rising, 1), 1)
        optimizer.param_groups[0]["lr"] = METHOD.learning_rate * share
        optimizer.zero_grad()
        row_losses(forward(weights, batch_x), batch_y).mean().backward()
        with torch.no_grad():
            # The prior's gradient by hand is quicker than through autograd.
            for kernel, anchor in zip(kernels, anchors, strict=True):
                kernel.grad.add_(kernel - anchor, alpha=1 / (METHOD.prior_variance * len(rows)))
            torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            optimizer.step()
            if (step + 1) % each == 0:
                loss = float(row_losses(forward(weights, x[held]), y[held]).mean())
                if loss < best[0]:
                    best = (loss, [weight.detach().clone() for weight in weights])
    return best[1], steps


def torch_split(x, y, new, epochs):
    def standard(values, like):
        return torch.tensor((values - like.mean(0)) / like.std(0), dtype=torch.float32)

    fits = [torch_member(standard(x, x), standard(y, y), m, epochs) for m in range(MEMBERS)]
    means = [forward(weights, standard(new, x))[:, 0].numpy() for weights, _ in fits]
    return y.mean() + y.std() * np.mean(means, axis=0), fits[0][1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds SET.csv and SET.splits.json")
    parser.add_argument("--set", default="concrete")
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    table = np.loadtxt(arguments.folder / f"{arguments.set}.csv", delimiter=",", skiprows=1)
    splits = json.loads((arguments.folder / f"{arguments.set}.splits.json").read_text())
    splits = splits[: arguments.splits]
    x, y = table[:, :-1], table[:, -1]
    tables = [(x[split["train"]], y[split["train"]]) for split in splits]
    tests = [split["test"] for split in splits]
    torch.set_num_threads(1)
    # The first optimizer imports much of PyTorch, which is no part of the work.
    torch_split(*tables[0], x[:1], epochs=1)
    jax.config.update("jax_enable_compilation_cache", False)

    def with_jaxuq():
        regressor = Regressor(members=MEMBERS, epochs=arguments.epochs, calibration=0, seed=SEED)
        regressor.set_params(settings={"bins": METHOD.bins})
        models = fit_many(regressor, tables)
        return [model.predict(x[test]) for model, test in zip(models, tests, strict=True)]

    def with_torch():
        pairs = zip(tables, tests, strict=True)
        fits = [torch_split(*table, x[test], arguments.epochs) for table, test in pairs]
        result["steps_a_member"] = fits[0][1]
        return [means for means, _ in fits]

    result = {"set": arguments.set, "splits": len(splits), "members": MEMBERS}
    result |= {"epochs": arguments.epochs, "cores": len(os.sched_getaffinity(0))}
    seconds = {}
    for name, run in (("jaxuq", with_jaxuq), ("jaxuq_compiled", with_jaxuq), ("torch", with_torch)):
        started = time.perf_counter()
        means = run()
        seconds[name] = time.perf_counter() - started
        errors = [np.mean((m - y[test]) ** 2) ** 0.5 for m, test in zip(means, tests, strict=True)]
        result[name] = {"seconds": round(seconds[name], 2), "rmse": round(np.mean(errors), 4)}
    for name in ("jaxuq", "jaxuq_compiled"):
        result[name]["times_faster"] = round(seconds["torch"] / seconds[name], 1)
    print(text := json.dumps(result, indent=2))
    if arguments.out:
        arguments.out.write_text(text + "\n")


if __name__ == "__main__":
    main()
