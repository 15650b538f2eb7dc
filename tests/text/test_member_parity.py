"""A whole member against one in PyTorch: AdamW's steps, then outputs and gradients."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from flax import nnx

from jaxuq import text
from jaxuq.training.arrays import named_leaves
from tests.text.small import EXACT, NO_DROPOUT, loss, make_head, trained_weights, uneven_answers
from tests.tiny import VOCABULARY, write_encoder

torch = pytest.importorskip("torch", reason="needs PyTorch: make peers")

WINDOW, STEPS, RATE, SEED = 24, 4, 2e-3, 7
TEXTS, TARGETS = uneven_answers(24)


def torch_loss(peer, numbers, references):
    outputs = peer([TEXTS[n] for n in numbers], [references[n] for n in numbers])
    return loss(outputs, {"score": torch.tensor(TARGETS["score"][numbers])}).mean()


def assert_agree(ours, peer, words, read, **tolerance):
    """`read(tensor)` of every weight that PyTorch trains, and of no other."""
    assert len(ours) == len(peer.trained())
    for path, found in ours.items():
        if path == "word_changes":
            path, found = "encoder/embeddings/words", words(found)
        tensor, transposed = peer.weight(path)
        expected = read(tensor).detach().numpy()
        # The key's bias has no true gradient, so Adam only follows its rounding noise.
        if not path.endswith("key/bias"):
            expected = expected.T if transposed else expected
            np.testing.assert_allclose(found, expected, err_msg=path, **tolerance)


@pytest.mark.parametrize(
    ("design", "reference"),
    [
        ({"pooling": "summary"}, "the sun dries it"),
        ({"pooling": "cls", "lora_rank": 2}, None),
        ({"pooling": "mean", "trained_layers": 1}, "water rises"),
    ],
    ids=["summary-everything-reference", "cls-lora", "mean-cached-reference"],
)
def test_steps_outputs_and_gradients_agree_with_pytorch(design, reference, tmp_path):
    from tests.text.torch_member import TorchMember

    folder = write_encoder(tmp_path, sizes=NO_DROPOUT)
    backbone, references = text.load_backbone(folder, **design), [reference] * len(TEXTS)
    encoded = text.encode(backbone, TEXTS, reference and references, batch_size=6, window=WINDOW)
    assert np.diff(encoded.windows.firsts).max() > 1
    # Two members of one seed. The first has a rate of 0, and so shows where the second started.
    ensemble = text.fit(
        *(backbone, make_head, loss, encoded, TARGETS),
        members=2,
        epochs=1,
        learning_rate=[0, RATE],
        head_learning_rate=[0, 2 * RATE],
        seed=[SEED, SEED],
        options=replace(EXACT, steps_per_epoch=STEPS),
    )
    start, member = trained_weights(ensemble.member(0)), ensemble.member(1)
    peer = TorchMember(folder, WINDOW, start, **design)
    table = peer.bert.embeddings.word_embeddings.weight.detach().numpy().copy()

    def whole_table(changes):
        return np.vstack([changes, 0 * changes[:1]])[member.word_rows[...]]

    decayed, head = peer.decayed(), [peer.own["head/kernel"], peer.own["head/bias"]]
    groups = [
        {
            "params": [tensor],
            "weight_decay": 0.01 * any(tensor is other for other in decayed),
            "lr": 2 * RATE if any(tensor is other for other in head) else RATE,
        }
        for tensor in peer.trained()
    ]
    optimizer = torch.optim.AdamW(groups, RATE)
    # One step of warm-up, then a straight line down to 0.
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(1, (STEPS - n) / 3))
    batches = text.MemberBatches(encoded, TARGETS, [range(24)], [SEED], steps_per_epoch=STEPS)
    for batch in batches.epoch(0):
        optimizer.zero_grad()
        torch_loss(peer, batch.targets["number"][batch.real], references).backward()
        torch.nn.utils.clip_grad_norm_(peer.trained(), 1.0)
        optimizer.step()
        schedule.step()
    trained = trained_weights(member)
    assert np.abs(trained["head/kernel"] - start["head/kernel"]).max() > RATE
    assert_agree(trained, peer, lambda c: table + whole_table(c), lambda t: t, atol=RATE / 20)

    new = [*uneven_answers(9, seed=1)[0], " ".join(VOCABULARY[5:30])]
    outputs = text.apply(ensemble, new, reference and references[:10])
    np.testing.assert_allclose(outputs[1], peer(new, references[:10]).detach(), atol=1e-4)

    optimizer.zero_grad()
    torch_loss(peer, batch.targets["number"][batch.real], references).backward()
    batch = jax.tree.map(lambda leaf: leaf[0], batch)
    slope = nnx.jit(nnx.grad(lambda member: text.BatchLoss(loss)(member, batch, None).mean()))
    gradients = named_leaves(nnx.to_pure_dict(slope(member)))
    assert_agree(gradients, peer, whole_table, lambda tensor: tensor.grad, atol=2e-4, rtol=1e-3)
