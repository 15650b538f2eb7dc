"""Steady-state training speed of jaxuq and its PyTorch peers, with no network and no data.

    python experiments/gpu_speed.py --out experiments/results/gpu-speed.json

BERT-base with random weights, bfloat16, five members and short answers. Compilation is reported
apart. The peers train one member after another, so their rate is that of one member.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
import torch
from torch_peer import DEVICE, Member, batches, make_step
from transformers import BertConfig, BertModel

from jaxuq.bench.measure import Case, matmul_rate, measure
from jaxuq.bench.workload import SIZES, random_answers

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave PyTorch some memory


def peer(size, kind, batch_size, compiled, steps):
    shape = SIZES[size]
    config = BertConfig(
        vocab_size=shape.vocabulary,
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=shape.inner_width,
    )
    member = Member(BertModel(config, add_pooling_layer=False), kind).to(DEVICE).train()
    answers = [[1, *answer, 2] for answer in random_answers(steps * batch_size, 128).answers]
    step, rows, laps = make_step(member, 10**6, compiled), np.arange(len(answers)), []
    for _ in range(2):  # the first lap meets every shape
        started = time.perf_counter()
        for group, tokens, mask in batches(
            answers, rows, kind, np.random.default_rng(0), batch_size
        ):
            step(tokens, mask, torch.rand(len(group), device=DEVICE))
        member.head.bias.cpu()
        laps.append(time.perf_counter() - started)
    return {
        "tokens_per_second": sum(map(len, answers)) / laps[1],
        "compile_seconds": max(laps[0] - laps[1], 0),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="base")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()

    peers = {"usual": ("usual", False), "best": ("best", False)}
    peers |= {} if options.no_compile else {"best, compiled": ("best", True)}
    results = {"device": torch.cuda.get_device_name() if DEVICE == "cuda" else "cpu"}
    results["matmul_flops"] = matmul_rate("bfloat16")
    for batch_size in (16, 96):  # 96 short answers are over 4,096 tokens
        ours = measure(Case(options.size, "paper", 5, 128, "bfloat16", "vmap", batch_size, 0), None)
        results[f"{batch_size} answers"] = figures = {"jaxuq": ours}
        for name, (kind, compiled) in peers.items():
            theirs = peer(options.size, kind, batch_size, compiled, options.steps)
            figures[name] = theirs | {
                "ratio": ours["tokens_per_second"] / theirs["tokens_per_second"]
            }
            options.out.write_text(json.dumps(results, indent=2) + "\n")
    print(options.out.read_text())


if __name__ == "__main__":
    main()
