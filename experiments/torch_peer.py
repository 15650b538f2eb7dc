"""The paper's ensemble in PyTorch with transformers: the peer that jaxuq is timed against.

usual   a loop over members; batches of 16 padded to their longest; fused AdamW; float32
best    the same with length-grouped batches, bfloat16 where the device has it, and
        torch.compile if asked
frozen  `best` with everything below the top two layers frozen
"""

import argparse
import copy
import math
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup, logging

from jaxuq.data.splits import split_rows

KINDS = ("usual", "best", "frozen")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Without the instructions a CPU emulates bfloat16, many times slower than float32.
FAST_BFLOAT16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()


class Member(torch.nn.Module):
    def __init__(self, encoder, kind):
        super().__init__()
        self.encoder, self.kind = encoder, kind
        self.head = torch.nn.Linear(encoder.config.hidden_size, 2)
        if kind == "frozen":
            encoder.requires_grad_(False)
            encoder.encoder.layer[-2:].requires_grad_(True)

    def forward(self, tokens, mask):
        rounded = FAST_BFLOAT16 and (self.kind != "usual" or DEVICE == "cuda")
        with torch.autocast(DEVICE, torch.bfloat16, enabled=rounded):
            hidden = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        pooled = (hidden.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        mean, log_variance = self.head(pooled).unbind(-1)
        return mean.sigmoid(), log_variance


def batches(answers, rows, kind, generator=None, size=16):
    """Row numbers, token ids and masks. With a generator they come in a random order."""
    rows = rows if generator is None else generator.permutation(rows)
    if kind != "usual":
        rows = np.array(sorted(rows, key=lambda row: len(answers[row])))
    groups = [rows[start : start + size] for start in range(0, len(rows), size)]
    for number in range(len(groups)) if generator is None else generator.permutation(len(groups)):
        texts = [torch.tensor(answers[row]) for row in groups[number]]
        tokens = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True).to(DEVICE)
        yield groups[number], tokens, (tokens != 0).long()


def make_step(member, steps, compiled=False):
    trained = [weight for weight in member.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, 3e-4 if member.kind == "frozen" else 1e-4, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    forward = torch.compile(member, dynamic=True) if compiled else member

    def step(tokens, mask, target):
        mean, log_variance = forward(tokens, mask)
        (0.5 * ((target - mean) ** 2 * (-log_variance).exp() + log_variance)).mean().backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    return step


@torch.inference_mode()
def predict(member, answers, rows):
    member.eval()
    outputs = np.zeros((2, len(answers)))
    for group, tokens, mask in batches(answers, rows, member.kind):
        outputs[:, group] = torch.stack(member(tokens, mask)).cpu().numpy()
    return outputs[:, rows]


def train(member, answers, targets, split, number, options):
    """On the rows that jaxuq's member of this number gets, keeping the best epoch."""
    generator = np.random.default_rng([0, number])
    rows = generator.permutation(split.train)[: math.ceil(0.9 * len(split.train))]
    step = make_step(member, options.epochs * math.ceil(len(rows) / 16), options.compile)
    least, best = math.inf, None
    for _ in range(options.epochs):
        member.train()
        for group, tokens, mask in batches(answers, rows, member.kind, generator):
            step(tokens, mask, torch.tensor(targets[group], dtype=torch.float32, device=DEVICE))
        error = np.mean(
            (predict(member, answers, split.validation)[0] - targets[split.validation]) ** 2
        )
        if error < least:
            least, best = error, copy.deepcopy(member.state_dict())
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("train", "predict"))
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("table", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--encoder", required=True)
    parser.add_argument("--top-score", type=float, required=True)
    parser.add_argument("--members", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()

    table = pd.read_csv(options.table, keep_default_na=False)
    answers = AutoTokenizer.from_pretrained(options.encoder)(list(table.text), truncation=True)[
        "input_ids"
    ]
    pretrained = AutoModel.from_pretrained(options.encoder, add_pooling_layer=False)
    split = split_rows(np.zeros(len(table)), calibration=0, validation=0.1, seed=0)
    options.model.mkdir(exist_ok=True)
    means = []
    for number in range(options.members):
        torch.manual_seed(number)
        member, file = (
            Member(copy.deepcopy(pretrained), options.kind).to(DEVICE),
            options.model / f"{number}.pt",
        )
        if options.action == "train":
            targets = table.score.to_numpy() / options.top_score
            torch.save(train(member, answers, targets, split, number, options), file)
        else:
            member.load_state_dict(torch.load(file))
            means.append(predict(member, answers, np.arange(len(table)))[0])
    if options.action == "predict":
        table.assign(score_mean=np.mean(means, 0) * options.top_score).to_csv(options.out)


if __name__ == "__main__":
    main()
