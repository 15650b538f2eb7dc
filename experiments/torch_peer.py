"""The benchmark's PyTorch ensemble as a whole program, for cpu_speed.py to time on real answers.

usual   a loop over members; batches of 16 padded to their longest; fused AdamW; float32
best    the same with length-grouped batches, and bfloat16 where the CPU has it
frozen  `best` with everything below the top two layers frozen, and run once for all members
"""

import argparse
import copy
import math
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from jaxuq.bench.torch_peer import Ensemble, group_rows, in_precision, make_step, padded

BATCH_SIZE = 16


def new_ensemble(options):
    from transformers import AutoModel, AutoTokenizer, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    encoder = AutoModel.from_pretrained(options.encoder, add_pooling_layer=False)
    tokenizer = AutoTokenizer.from_pretrained(options.encoder).backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(encoder.config.max_position_embeddings)
    torch.manual_seed(0)
    tuned, layers = options.kind != "usual", 2 if options.kind == "frozen" else None
    return Ensemble(encoder, tokenizer, options.members, tuned=tuned, trained_layers=layers).eval()


def train(ensemble, texts, scores, precision, epochs):
    """Each member on nine tenths of the training rows, as in jaxuq, keeping its best epoch."""
    from jaxuq.tables.splits import split_rows

    answers = ensemble.ids(texts)
    split = split_rows(np.zeros(len(texts)), calibration=0, validation=0.1, seed=0)
    with in_precision("cpu", precision):
        inputs = below_members(ensemble, answers)

    def batches(rows):
        for group in group_rows(answers, rows, BATCH_SIZE, by_length=ensemble.tuned):
            own = torch.nn.utils.rnn.pad_sequence([inputs[row] for row in group], batch_first=True)
            yield own, padded(answers, group, "cpu")[1], scores[group]

    for number, member in enumerate(ensemble.members):
        generator = np.random.default_rng([0, number])
        rows = generator.permutation(split.train)[: math.ceil(0.9 * len(split.train))]
        steps = epochs * math.ceil(len(rows) / BATCH_SIZE)
        step = make_step(member, precision, steps, 1e-4 if ensemble.frozen is None else 3e-4)
        least, best = math.inf, None
        for _ in range(epochs):
            member.train()
            epoch = list(batches(generator.permutation(rows)))
            for place in generator.permutation(len(epoch)):
                step(*epoch[place])
            member.eval()
            with torch.inference_mode(), in_precision("cpu", precision):
                error = sum(
                    (member(own, mask)[0] - truth).square().sum()
                    for own, mask, truth in batches(split.validation)
                )
            if error < least:
                least, best = error, copy.deepcopy(member.state_dict())
        member.load_state_dict(best)


def below_members(ensemble, answers):
    """For each answer, its tokens or the frozen layers' output for them."""
    found = {}
    for rows in group_rows(answers, np.arange(len(answers)), BATCH_SIZE, by_length=True):
        batch = ensemble.below_members(*padded(answers, rows, "cpu"))
        found |= {row: own[: len(answers[row])] for row, own in zip(rows, batch, strict=True)}
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("train", "predict"))
    parser.add_argument("kind", choices=("usual", "best", "frozen"))
    parser.add_argument("table", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--encoder", required=True)
    parser.add_argument("--top-score", type=float, required=True)
    parser.add_argument("--members", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()

    table = pd.read_csv(options.table, keep_default_na=False)
    # Without the instructions a CPU emulates bfloat16, many times slower than float32.
    rounds = options.kind != "usual" and torch.cpu._is_avx512_bf16_supported()
    precision = "bfloat16" if rounds else "float32"
    if options.action == "train":
        ensemble = new_ensemble(options)
        scores = torch.tensor(table.score.to_numpy() / options.top_score, dtype=torch.float32)
        train(ensemble, table.text, scores, precision, options.epochs)
        torch.save(ensemble.to(getattr(torch, precision)), options.model)
    else:
        ensemble = torch.load(options.model, mmap=True, weights_only=False)  # our own pickle
        means = ensemble.predict(table.text, BATCH_SIZE).mean(axis=0)
        table.assign(score_mean=means * options.top_score).to_csv(options.out)


if __name__ == "__main__":
    main()
