import jax
import pytest

from jaxuq import InputError, text
from jaxuq.core import device
from jaxuq.text.encoders.bert import BertConfig
from jaxuq.text.encoders.encoder import Encoder
from jaxuq.text.member import Design
from jaxuq.text.planning import MemoryEstimate, plan_training
from jaxuq.training.step import TrainSteps
from tests.text.small import prepared, uneven_answers
from tests.tiny import write_encoder

BASE = Encoder.unfilled("bert", BertConfig(30522, 768, 12, 12, 3072))


def test_the_layout_follows_memory_and_what_cannot_fit_is_refused(monkeypatch):
    def plan(gibibytes, members, platform="gpu", **design):
        described = device.Device(platform, "", int(gibibytes * 2**30), True)
        monkeypatch.setattr(device, "_detect", lambda: described)
        backbone = text.Backbone.of("base", None, "bert", BASE, None, Design(**design))
        words = 4096 * backbone.design.trains_words
        found = plan_training(backbone, text.BatchShape(8, 128, 8), members, words, text.Options())
        return found.layout.chunk, found.compute.remat

    assert plan(60, 6) == (6, False)
    assert plan(60, 6, platform="cpu") == (1, False)
    assert plan(20, 6)[0] in (2, 3)
    assert plan(60, 32, lora_rank=8) == (32, False)
    assert plan(1, 1, lora_rank=8) == (1, True)
    with pytest.raises(InputError, match=r"`members=\d+` or .*`preset=.fast.`.* or `lora_rank"):
        plan(16, 32)


def test_the_memory_estimate_covers_what_the_compiler_allocates(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 3}
    backbone, (texts, targets) = (
        text.load_backbone(write_encoder(tmp_path, sizes=sizes)),
        uneven_answers(60),
    )
    run, batches = prepared(backbone, text.encode(backbone, texts), targets, members=2)
    steps = TrainSteps(run.rule)
    program = jax.jit(lambda *given: steps(*given, layout=run.layout), donate_argnums=0)
    used = program.lower(run.state, batches.steps(0, range(4))).compile().memory_analysis()
    actual = used.argument_size_in_bytes + used.temp_size_in_bytes
    estimate = MemoryEstimate.of(backbone, batches.shape, words=256).bytes(2, 1, remat=False)
    assert actual < estimate < 3 * actual
