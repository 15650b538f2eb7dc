"""Tiny random Llamas and ModernBERTs, which transformers writes and computes too."""

import json
import shutil

import jax
import numpy as np
import pytest
import tokenizers
from flax import nnx
from safetensors.numpy import load_file, save_file

from jaxuq import InputError, Scorer, load_encoder, text
from jaxuq.text.encoders.families import FAMILIES
from jaxuq.training.arrays import named_leaves
from jaxuq.training.step import TrainSteps
from tests.text.small import EXACT, loss, make_head, prepared, uneven_answers
from tests.tiny import WORDS, answers

torch = pytest.importorskip("torch", reason="needs PyTorch: make peers")
transformers = pytest.importorskip("transformers")

START, END, WINDOW = 0, 1, 24
VOCABULARY = ["<start>", "<end>", *WORDS]
# Of Llama's eight rotations, one keeps its speed, one is slowed in part, and six in full.
LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "original_max_position_embeddings": 32}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
LAYER_TYPES, LINEAR = ("full_attention", "sliding_attention"), {"type": "linear", "factor": 2.0}
OPTIONS = {
    "llama": {
        "num_key_value_heads": 2,
        "head_dim": 16,
        "rope_parameters": LLAMA3 | {"rope_theta": 5000.0},
    },
    "modernbert": {
        "local_attention": 6,
        "global_attn_every_n_layers": 2,
        "global_rope_theta": 900.0,
        "local_rope_theta": 30.0,
        "cls_token_id": START,
        "sep_token_id": END,
        **dict.fromkeys(("norm_bias", "mlp_bias", "attention_bias"), True),
    },
}
# Like Llama 3.2's, the decoder's tokenizer has no token for padding, separating or unknown words.
ROLES = {"llama": ("bos_token", "eos_token"), "modernbert": ("cls_token", "sep_token")}
each_family = pytest.mark.parametrize("kind", OPTIONS)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Checkpoints in bfloat16, each in several files."""
    found = {kind: tmp_path_factory.mktemp(kind) for kind in OPTIONS}
    for kind, folder in found.items():
        sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
        sizes |= {"intermediate_size": 48, "max_position_embeddings": 64}
        special = {"pad_token_id": None, "bos_token_id": START, "eos_token_id": END}
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=len(VOCABULARY), **sizes, **special, **OPTIONS[kind]
        )
        model = transformers.AutoModelForSequenceClassification.from_config(config)
        torch.manual_seed(0)
        for name, weight in model.named_parameters():
            deviation = 1.0 if len(weight) == len(VOCABULARY) else 0.15
            torch.nn.init.normal_(weight, float(name.endswith("norm.weight")), deviation)
        model.bfloat16().save_pretrained(folder, max_shard_size="30KB")
        assert len(list(folder.glob("*.safetensors"))) > 1
        words = tokenizers.models.WordLevel({word: n for n, word in enumerate(VOCABULARY)}, "it")
        backend = tokenizers.Tokenizer(words)
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        roles = dict(zip(ROLES[kind], VOCABULARY, strict=False))
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)
        tokenizer.save_pretrained(folder)
    return found


def in_pytorch(folder):
    return transformers.AutoModel.from_pretrained(folder, dtype="float32").eval()


def with_config(folder, copy, **changes):
    """A copy of the checkpoint. None drops a setting."""
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text()) | changes
    (copy / "config.json").write_text(
        json.dumps({k: v for k, v in config.items() if v is not None})
    )
    return copy


@each_family
def test_packed_states_and_their_gradients_are_pytorchs(kind, folders):
    encoder, reference, family = (
        load_encoder(folders[kind])[0],
        in_pytorch(folders[kind]),
        FAMILIES[kind],
    )
    generator = np.random.default_rng(0)
    ids, pull = generator.integers(0, len(VOCABULARY), (1, 60)), generator.normal(size=(1, 60, 32))
    lengths = [41, 1, 18]
    expected = torch.cat([reference(one)[0] for one in torch.tensor(ids).split(lengths, 1)], 1)
    (expected * torch.tensor(pull)).sum().backward()

    def pulled(module):
        states = module(ids, np.repeat([1, 2, 3], lengths)[None])
        return (states * pull).sum(), states

    gradients, states = nnx.jit(nnx.grad(pulled, has_aux=True))(encoder)
    np.testing.assert_allclose(states, expected.detach(), atol=1e-4, rtol=0)
    gradients = named_leaves(nnx.to_pure_dict(gradients))
    for path, found in gradients.items():
        theirs = reference.get_parameter(family.checkpoint_name(path, kind)).grad.numpy()
        found = found.T if path.endswith("kernel") else found
        np.testing.assert_allclose(found, family.own_part(path, theirs), 1e-3, 1e-3, err_msg=path)
    assert sum(found.size for found in gradients.values()) == reference.num_parameters()


def assert_pytorchs_states(folder, other_than=None):
    ids = np.random.default_rng(0).integers(0, len(VOCABULARY), (1, 30))
    found = nnx.jit(lambda encoder: encoder(ids))(load_encoder(folder)[0])
    with torch.no_grad():
        np.testing.assert_allclose(found, in_pytorch(folder)(torch.tensor(ids))[0], atol=1e-4)
        if other_than:
            assert not np.allclose(found, in_pytorch(other_than)(torch.tensor(ids))[0], atol=1e-2)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("llama", {"is_causal": False}),
        ("llama", {"original_max_position_embeddings": 16}),
        ("modernbert", {"sliding_window": 1, "pad_token_id": 0}),
    ],
)
def test_a_setting_that_changes_pytorchs_states_changes_ours(kind, change, folders, tmp_path):
    assert_pytorchs_states(with_config(folders[kind], tmp_path, **change), folders[kind])


@pytest.mark.parametrize(
    ("file", "change", "is_read"),
    [
        ("model_old.safetensors", {}, False),
        ("model-00009-of-00009.safetensors", {}, False),
        ("model.safetensors", {}, True),
        ("best.safetensors", {"transformers_weights": "best.safetensors"}, True),
    ],
)
def test_of_several_sets_of_weights_pytorchs_is_read(file, change, is_read, folders, tmp_path):
    copy = with_config(folders["llama"], tmp_path, **change)
    shards = [load_file(shard) for shard in copy.glob("*.safetensors")]
    save_file({name: -t for shard in shards for name, t in shard.items()}, copy / file)
    assert_pytorchs_states(copy, folders["llama"] if is_read else None)


def test_a_missing_shard_is_named(folders, tmp_path):
    shard = min(with_config(folders["llama"], tmp_path).glob("*.safetensors"))
    shard.unlink()
    with pytest.raises(InputError, match=f"has no {shard.name}"):
        load_encoder(tmp_path)


def test_a_bidirectional_llama_stays_so_when_it_is_saved(folders, tmp_path):
    folder = with_config(folders["llama"], tmp_path / "encoder", is_causal=False)
    backbone, texts = text.load_backbone(folder, 1, pooling="cls"), ["sun rises", "it dries up"]
    given = (backbone, make_head, loss, texts, {"score": np.float32([0, 1])})
    ensemble = text.fit(*given, members=1, epochs=1, options=EXACT)
    text.save(ensemble, tmp_path / "model")
    loaded = text.load(tmp_path / "model", make_head)
    assert not loaded.backbone.config.causal
    np.testing.assert_array_equal(text.apply(loaded, texts), text.apply(ensemble, texts))


@pytest.mark.parametrize(
    ("kind", "named"),
    [("llama", "LlamaTokenizerFast"), ("llama", None), ("modernbert", "BertTokenizer")],
)
def test_a_tokenizer_of_bytes_keeps_its_spaces_under_any_name(kind, named, folders, tmp_path):
    folder, typed = with_config(folders[kind], tmp_path), "a b  ab"
    pieces = [*VOCABULARY[:2], "a", "b", "Ġ", "Ġa"]
    model = tokenizers.models.BPE({piece: n for n, piece in enumerate(pieces)}, [("Ġ", "a")])
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.save(str(folder / "tokenizer.json"))
    settings = dict(zip(ROLES[kind], pieces, strict=False), tokenizer_class=named)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    expected = ["a", "Ġ", "b", "Ġ", "Ġa", "b"]
    assert load_encoder(folder)[1].tokenize(typed) == expected
    assert text.load_backbone(folder).tokenizer.ids([typed]) == [list(map(pieces.index, expected))]


def window_in_pytorch(model, ids, pooling):
    inputs = []
    hook = model.layers[-1].register_forward_pre_hook(lambda _, given: inputs.append(given[0][0]))
    states = model(torch.tensor([ids]))[0][0]
    hook.remove()
    if pooling == "mean":
        return states.mean(0)
    if pooling == "cls":
        return states[-1 if model.config.model_type == "llama" else 0]
    # One more token, at the last one's position, which attends to all the others.
    weights = 1 / inputs[0].norm(dim=-1)
    longer = torch.cat([inputs[0], (weights @ inputs[0] / weights.sum())[None]])[None]
    mask = torch.zeros(1, 1, len(ids) + 1, len(ids) + 1)
    mask[..., -1] = -torch.inf

    def summarise(_, given, options):
        return (longer,), options | {"attention_mask": mask}

    hook = model.layers[-1].register_forward_pre_hook(summarise, with_kwargs=True)
    positions = torch.tensor([[*range(len(ids)), len(ids) - 1]])
    states = model(torch.tensor([[*ids, END]]), position_ids=positions)[0][0]
    hook.remove()
    return states[-1]


@each_family
@pytest.mark.parametrize(("pooling", "layers"), [("cls", None), ("summary", 1), ("mean", 1)])
def test_answers_vectors_are_pytorchs_in_windows_and_with_references(
    kind, pooling, layers, folders
):
    backbone, model = (
        text.load_backbone(folders[kind], layers, 0, pooling),
        in_pytorch(folders[kind]),
    )
    texts = uneven_answers(12)[0]
    encoded = text.encode(backbone, texts, ["sun rises"] * 12, batch_size=16, window=WINDOW)
    assert np.diff(encoded.windows.firsts).max() > 1
    batch = next(text.MemberBatches(encoded, np.arange(12), [np.arange(12)]).epoch(0))
    batch = jax.tree.map(lambda leaf: leaf[0], batch)
    assert batch.segments.max() > 1
    member = backbone.member(lambda width, rngs: nnx.Sequential(), nnx.Rngs(0))
    found = nnx.jit(lambda member, batch: member(batch))(member, batch)

    tail = [END, VOCABULARY.index("sun"), VOCABULARY.index("rises"), END]
    for number, vector in zip(batch.targets[batch.real], found[batch.real], strict=True):
        words, room = list(map(VOCABULARY.index, texts[number].split())), WINDOW - 1 - len(tail)
        windows = [[START, *words[n : n + room], *tail] for n in range(0, len(words) or 1, room)]
        with torch.no_grad():
            vectors = [window_in_pytorch(model, window, pooling) for window in windows]
        expected = np.average(vectors, axis=0, weights=list(map(len, windows)))
        np.testing.assert_allclose(vector, expected, atol=1e-4, rtol=0)


def test_a_modernbert_batch_ensemble_learns_and_is_saved(folders, tmp_path):
    backbone = text.load_backbone(folders["modernbert"], trained_layers=1, batch_ensemble=True)
    texts, scores = answers(100)
    given = (backbone, make_head, loss, texts, {"score": np.float32(scores)})
    ensemble = text.fit(*given, members=2, epochs=25, learning_rate=1e-2, options=EXACT)
    outputs = text.apply(ensemble, texts)
    assert np.corrcoef(outputs[..., 0], scores)[-1, :2].min() > 0.8
    text.save(ensemble, tmp_path / "model")
    np.testing.assert_array_equal(
        text.apply(text.load(tmp_path / "model", make_head), texts), outputs
    )


def test_a_scorer_learns_with_lora_on_a_llama_samples_dropout_and_is_saved(folders, tmp_path):
    settings = {"lora_rank": 4, "trained_layers": 1, "learning_rate": 2e-2, "dropout_samples": 3}
    scorer = Scorer(
        method="mc-dropout", encoder=str(folders["llama"]), epochs=30, settings=settings
    )
    (texts, scores), (new, truth) = answers(200), answers(60, seed=1)
    found = scorer.fit(texts, scores).predict_distribution(new)
    # Three standard errors above chance. The frozen weights are random, so they help little.
    assert np.corrcoef(found.mean, truth)[0, 1] > 3 / len(new) ** 0.5
    assert found.epistemic.min() > 0
    scorer.save(tmp_path / "model")
    again = Scorer.load(tmp_path / "model").predict_distribution(new)
    np.testing.assert_array_equal(again.mean, found.mean)


def test_lora_members_hold_a_decoders_weights_once(folders):
    backbone, (texts, targets) = (
        text.load_backbone(folders["llama"], 2, lora_rank=2, pooling="mean"),
        uneven_answers(40),
    )
    members, options = 7, text.Options(precision="bfloat16", chunk=7)
    run, batches = prepared(backbone, text.encode(backbone, texts), targets, members, options)

    def places(weights):
        return {leaf.unsafe_buffer_pointer() for leaf in jax.tree.leaves(weights)}

    assert places(run.state.shared) == places(nnx.state(backbone.upper))
    steps = TrainSteps(run.rule)
    program = jax.jit(lambda *given: steps(*given, layout=run.layout), donate_argnums=0)
    step = program.lower(run.state, batches.steps(0, range(4))).compile().as_text()
    # Nor does a step make a copy for each member: of a gate's kernel, or of its gradient.
    assert "[32,48]" in step
    assert not any(f"[{members},{shape}]" in step for shape in ("32,48", "48,32"))


def test_a_tokenizer_without_a_padding_token_pads_on_either_side(folders):
    encoder, tokenizer = load_encoder(folders["llama"])
    texts, run = ["sun rises", "the water goes away"], nnx.jit(lambda e, given: e(**given))
    left, right = (
        run(encoder, dict(tokenizer(texts, padding=True, padding_side=side, return_tensors="np")))
        for side in ("left", "right")
    )
    np.testing.assert_allclose(left[0, 2:], right[0, :2], atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "older"),
    [
        ("llama", {"rope_scaling": LLAMA3, "rope_theta": 5000.0}),
        ("modernbert", OPTIONS["modernbert"] | {"layer_types": None}),
    ],
)
def test_a_config_from_transformers_4_means_the_same(kind, older, folders, tmp_path):
    copy = with_config(folders[kind], tmp_path, rope_parameters=None, **older)
    assert load_encoder(copy)[0].config == load_encoder(folders[kind])[0].config


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("llama", {"rope_scaling": {"type": "yarn"}}, "rope_type 'yarn'"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"num_key_value_heads": 4}, r"k_proj.weight has the shape"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor 0.5"),
        ("modernbert", {"is_causal": True}, "is_causal True"),
        (
            "modernbert",
            {"rope_parameters": dict.fromkeys(LAYER_TYPES, LINEAR)},
            "rope_type 'linear'",
        ),
        ("modernbert", {"hidden_activation": "mish"}, "activation 'mish'"),
        ("modernbert", {"num_hidden_layers": 4}, r"lacks the tensor layers\.3\.attn_norm"),
    ],
)
def test_what_we_would_compute_differently_is_refused(kind, change, message, folders, tmp_path):
    with pytest.raises(InputError, match=message):
        load_encoder(with_config(folders[kind], tmp_path, **change))
