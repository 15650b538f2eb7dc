"""Everything that is decided before a scorer trains, so that training meets no surprise."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxuq import text
from jaxuq.core import this_device, unused_gpu_advice
from jaxuq.methods.scoring.heads import LinearHead
from jaxuq.methods.scoring.levels import SharedLevels
from jaxuq.methods.scoring.method import Method
from jaxuq.methods.scoring.registry import METHODS
from jaxuq.scoring import presets
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.marked_answers import MarkedAnswers
from jaxuq.scoring.questions import GroupRows, divide_rows
from jaxuq.scoring.raters import consensus
from jaxuq.scoring.settings import Settings
from jaxuq.tables.scale_book import ScaleBook
from jaxuq.tables.splits import Records, Split
from jaxuq.training import Recipe, bucket

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """A Scorer's arguments, checked. None leaves the choice to jaxuq."""

    method: str
    preset: str | None
    encoder: str | None
    members: int
    epochs: int | None
    calibration: float
    seed: int
    settings: Settings


@dataclass(frozen=True, eq=False)
class ScorerPlan:
    """Sizes are the largest that any group needs, so that all share their compiled programs.

    Attributes:
        scores: `[answer, target]`.
        consensus: The scores that are learnt, which differ where there are further raters.
        origin: The encoder's name and revision, the preset, and the numbers of rows.
        words: For each group, the tokens of its training answers.
        word_table_rows: The size of the table of trained words; 0 where none train.
        classes: The softmax head's outputs for each target; 0 where there is none.
    """

    request: Request
    recipe: Recipe
    answers: Answers
    scores: np.ndarray
    consensus: np.ndarray
    scales: ScaleBook
    groups: list[GroupRows]
    backbone: text.Backbone
    shape: text.BatchShape
    origin: dict[str, Any]
    words: list[np.ndarray]
    word_table_rows: int
    classes: int
    members: int
    learning_rate: float
    precision: str

    @property
    def method(self) -> Method:
        changes = self.recipe.methods.get(self.request.method, {})
        return METHODS[self.request.method]._replace(**changes)

    def training_facts(self, group: int) -> dict[str, Any]:
        """All that decides how a group's members train, but for their number."""
        request, method, settings = self.request, self.method, self.request.settings
        embeddings = self.backbone.frozen_weights()["embeddings/words"].get_value()
        plain_members = method.make_head is LinearHead and not method.batch_ensemble
        return {
            **{name: getattr(self, name) for name in ("scores", "scales", "origin", "shape")},
            **{name: getattr(self, name) for name in ("word_table_rows", "classes")},
            "answers": self.answers.lists(),
            "questions": self.answers.questions,
            "consensus": self.consensus if "rater_scores" in self.origin["rows"] else None,
            "backbone": self.backbone.description(),
            "embeddings": np.asarray(embeddings)[:1000],
            "objective": method.objective,
            "own_head": None if plain_members else request.method,
            "epochs": request.epochs,
            "batch_size": settings.batch_size,
            "learning_rate": self.learning_rate,
            "member_share": settings.member_share,
            "validation": settings.validation,
            "seed": request.seed,
            "bfloat16": self.precision == "bfloat16",
            "group": group,
        }


def plan_scorer(
    request: Request,
    recipe: Recipe,
    answers: Answers,
    marked: MarkedAnswers,
    targets: list[str],
    scales: ScaleBook,
) -> ScorerPlan:
    """`answers` are the `marked` ones as members read them."""
    settings, method = request.settings, METHODS[request.method]
    scores, raters, records = marked.scores, marked.raters, marked.records
    if not recipe.joins_copies:
        records = Records(np.arange(len(scores)), marked.train_only)
    members = 1 if method.single else request.members
    folds = settings.folds if method.folds else 0
    groups = divide_rows(
        answers,
        scores,
        targets,
        records,
        rows_per_ensemble=settings.rows_per_ensemble,
        calibration=request.calibration,
        validation=settings.validation,
        folds=folds,
        members=members,
        seed=request.seed,
    )
    training = np.concatenate([group.training_rows for group in groups])

    if advice := unused_gpu_advice():
        logger.warning("%s\nOn a CPU the default preset and encoder are smaller ones.", advice)
    preset = request.preset or presets.default_preset()
    default_encoder = presets.default_encoder(answers.texts[training].tolist())
    whole = text.load_backbone(
        request.encoder or recipe.encoders.get(default_encoder, default_encoder)
    )
    backbone = whole.with_design(
        trained_layers=presets.trained_layers(preset, whole.config, settings),
        lora_rank=settings.lora_rank,
        pooling=settings.pooling,
        batch_ensemble=method.batch_ensemble,
        with_length=True,
    )
    tokenized = backbone.tokenizer.tokenize(*answers.lists())
    _warn_of_unknown_words(backbone, tokenized)
    lengths = tokenized.lengths()[training]
    shape = text.choose_shape(backbone, lengths, settings.batch_size, settings.window)
    shape = replace(shape, rows=recipe.fixed_rows(lengths, shape.rows, shape.length))
    words = [tokenized.words(group.training_rows) for group in groups]
    table_rows = bucket(max(map(len, words)), least=256) if backbone.design.trains_words else 0
    levels = max(SharedLevels([scales[q] for q in group.questions]).classes for group in groups)

    options = text.Options(settings.precision, settings.chunk, settings.remat)
    on_devices = text.plan_training(backbone, shape, members, table_rows, options)
    rows = {role: sum(len(getattr(g.split, role)) for g in groups) for role in Split._fields}
    # Where there are any, they tell this run's checkpoints from those of another split.
    others = {"copies": (~records.is_original).sum(), "train_only": records.train_only.sum()}
    others |= {"folds": folds, "rater_scores": np.isfinite(raters[training]).sum()}
    rows |= {name: int(count) for name, count in others.items() if count}
    default_rate = presets.default_learning_rate(preset, backbone.config, settings)
    plan = ScorerPlan(
        request,
        recipe,
        answers,
        scores,
        consensus(scores, raters, answers.questions, scales, training),
        scales,
        groups,
        backbone,
        shape,
        {"encoder": backbone.name, "revision": backbone.revision, "preset": preset, "rows": rows},
        words,
        table_rows,
        classes=bucket(levels, least=4) if method.objective.softmax else 0,
        members=members,
        learning_rate=settings.learning_rate or default_rate,
        precision="bfloat16" if on_devices.compute.bfloat16 else "float32",
    )
    _announce(plan, on_devices, longer=int((lengths > shape.length).sum()))
    return plan


def _announce(plan: ScorerPlan, on_devices: text.Plan, longer: int) -> None:
    design, layout = plan.backbone.design, on_devices.layout
    logger.info(
        "Method %s with %d member(s) of %s; preset %s (%s of %d layers %s); %s on %d × %s.",
        plan.request.method,
        plan.members,
        plan.origin["encoder"],
        plan.origin["preset"],
        "all" if design.trained_layers is None else f"the top {design.trained_layers}",
        plan.backbone.config.layers,
        "adapted by LoRA" if design.lora_rank else "trained",
        plan.precision,
        layout.member_shards * layout.row_shards,
        "cpu" if this_device().is_host else this_device().name,
    )
    rows = plan.origin["rows"]
    checking = " in {folds} folds" if "folds" in rows else ", {validation} to validate"
    logger.info(f"Rows: {{train}} to train{checking}, {{calibration}} to calibrate.".format(**rows))
    if further := rows.get("rater_scores"):
        logger.info(
            "%d scores of further raters teach too. Promises are about the target.", further
        )
    if copies := rows.get("copies"):
        logger.info(
            "%d rows repeat another row's record, as a copy or for a further rater. Each stays "
            "with its original, and a record calibrates only once.",
            copies,
        )
    if pooled := sum(len(group.questions) for group in plan.groups if len(group.questions) > 1):
        logger.info(
            "%d questions share one ensemble, for lack of rows; its calibration is pooled.", pooled
        )
    if longer:
        window = plan.shape.length
        logger.info("%d training answers pass %d tokens, and are read in windows.", longer, window)


def _warn_of_unknown_words(backbone: text.Backbone, tokenized: text.Tokenized) -> None:
    unknown = sum(answer.count(backbone.tokenizer.unknown) for answer in tokenized.answers)
    share = unknown / max(sum(map(len, tokenized.answers)), 1)
    if share > 0.05:
        logger.warning(
            "%s cannot read %.0f%% of the answers' words. Choose an `encoder` for their language.",
            backbone.name,
            100 * share,
        )
