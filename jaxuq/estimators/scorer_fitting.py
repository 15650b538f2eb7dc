"""From scored answers to a trained model: who shares an ensemble, and training each."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np

from jaxuq.core.errors import InputError
from jaxuq.core.prediction import Prediction
from jaxuq.core.scale_book import ScaleBook
from jaxuq.core.settings import Settings
from jaxuq.data.packing import bucket, choose_geometry
from jaxuq.data.splits import Split, split_rows
from jaxuq.data.windows import Tokenized, choose_window, tokenize
from jaxuq.estimators import presets
from jaxuq.estimators.answers import Answers
from jaxuq.estimators.group import Group, in_row_order
from jaxuq.estimators.reuse import Reuse
from jaxuq.estimators.scoring_model import ScoringModel
from jaxuq.methods.scoring.grid import Grid
from jaxuq.methods.scoring.novelty import fit_novelty
from jaxuq.methods.scoring.table import METHODS
from jaxuq.nn.scoring import Architecture
from jaxuq.pretrained.loading import Pretrained, load_pretrained
from jaxuq.training.checkpoint import Checkpoint, fingerprint
from jaxuq.training.fine_tuning import Recipe, fine_tune
from jaxuq.training.members import Members
from jaxuq.training.planning import plan_layout, this_device
from jaxuq.training.reader import Encoded, Reader

logger = logging.getLogger(__name__)

LEAST_ROWS = 20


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
class _Share:
    """One ensemble's questions and rows. The split numbers its own rows."""

    questions: list[str]
    rows: np.ndarray
    split: Split
    grid: Grid


class Fitting:
    """Checks and plans everything when it is made, so that `run` meets no surprise."""

    def __init__(
        self,
        request: Request,
        answers: Answers,
        scores: np.ndarray,
        targets: list[str],
        scales: ScaleBook,
        reuse: Reuse,
        checkpoints: Path | None,
    ) -> None:
        self.request, self.answers, self.scores = request, answers, scores
        self.reuse, self.checkpoints = reuse, checkpoints
        settings, method = request.settings, METHODS[request.method]
        self.shares = [
            _share(questions, answers, scores, targets, scales, request)
            for questions in group_questions(answers.questions, settings.rows_per_ensemble)
        ]
        training_rows = [share.rows[share.split.train] for share in self.shares]
        training = np.concatenate(training_rows)

        device = this_device()
        preset = request.preset or presets.default_preset(device.platform)
        name = request.encoder or presets.default_encoder(
            device.platform, answers.texts[training].tolist()
        )
        self.pretrained = reuse.once(name, lambda: load_pretrained(name))
        config = self.pretrained.config
        tokenized = tokenize(self.pretrained.tokenizer, *answers.lists())
        _warn_of_unknown_words(self.pretrained, tokenized)
        shared = presets.shared_layers(preset, config, settings)
        trains_words = not (shared or settings.lora_rank)
        self.words = [tokenized.words(rows if trains_words else []) for rows in training_rows]
        # Sizes are the largest that any ensemble needs, so that all share their programs.
        architecture = Architecture(
            encoder=config,
            shared_layers=shared,
            word_rows=bucket(max(map(len, self.words)), least=256) if trains_words else 0,
            lora_rank=settings.lora_rank,
            pooling=settings.pooling,
            targets=len(targets),
            classes=bucket(max(s.grid.classes for s in self.shares), least=4)
            if method.objective.softmax
            else 0,
        )
        lengths = tokenized.lengths()[training]
        window = min(settings.window or choose_window(lengths), config.window)
        geometry = choose_geometry(lengths, window, settings.batch_size)
        self.recipe = Recipe(
            method.objective,
            1 if method.single else request.members,
            request.epochs,
            settings.learning_rate or presets.default_learning_rate(preset, config, settings),
            settings.member_share,
            request.seed,
        )
        self.compute, self.layout = plan_layout(
            architecture, geometry, self.recipe.members, settings, device
        )

        frozen = {n: w for n, w in self.pretrained.weights.items() if not architecture.trains(n)}
        reader = Reader(
            self.pretrained.tokenizer,
            architecture,
            frozen,
            geometry,
            settings.cache_megabytes << 20,
        )
        counts = {
            role: sum(len(getattr(s.split, role)) for s in self.shares) for role in Split._fields
        }
        origin = {
            "encoder": name,
            "revision": self.pretrained.revision,
            "preset": preset,
            "rows": counts,
        }
        has_references = answers.references is not None
        self.model = ScoringModel(
            request.method, settings, origin, scales, has_references, reader, []
        )
        self._announce(lengths > window)

    def run(self) -> tuple[ScoringModel, Prediction | None, np.ndarray]:
        """The model, its predictions for the calibration rows, and those rows' numbers."""
        groups, parts, held_out = [], [], []
        for number, share in enumerate(self.shares):
            answers, scores = self.answers.take(share.rows), self.scores[share.rows]
            encoded = self.model.encode(answers, self.reuse)
            members = self._members(number, encoded)
            familiar = fit_novelty(encoded.windows, share.split.train, self.pretrained.tokenizer)
            group = Group(share.questions, share.grid, members, [], familiar)
            scoring = self.model.scoring(group, answers, encoded, self.reuse)
            readouts = (scoring.readouts(rows, scores) for rows in share.split[:2])
            groups.append(replace(group, fitted=list(map(scoring.method.fit, *readouts))))
            if len(share.split.calibration):
                parts.append(replace(scoring, group=groups[-1]).predict(share.split.calibration))
                held_out.append(share.rows[share.split.calibration])
        model = replace(self.model, groups=groups)
        if not parts:
            return model, None, np.array([], int)
        return model, in_row_order(parts, held_out), np.sort(np.concatenate(held_out))

    def _members(self, number: int, encoded: Encoded) -> Members:
        """Train one ensemble, unless an earlier scorer or a stopped run already has."""
        reader, recipe = self.model.reader, self.recipe
        identity = fingerprint(
            *(self.answers.lists(), self.answers.questions, self.scores, self.model.scales),
            *(self.model.origin, reader.architecture, reader.geometry, replace(recipe, members=0)),
            *(self.request.settings.validation, self.compute.bfloat16, number),
            self.pretrained.weights["embeddings.words"][:1000],
        )
        # Member r does not depend on the others, so a single model is an ensemble's first.
        ensemble = (identity, self.request.members)
        key = ensemble if ensemble in self.reuse else (identity, recipe.members)
        saved_before = self.reuse.seconds_saved
        members = self.reuse.once(key, lambda: self._train(number, encoded, fingerprint(key)))
        if key[1] == recipe.members:
            return members
        self.reuse.seconds_saved = saved_before + (self.reuse.seconds_saved - saved_before) / key[1]
        return self.reuse.once((identity, "first"), lambda: members.first(1))

    def _train(self, number: int, encoded: Encoded, identity: str) -> Members:
        share, words, reader = self.shares[number], self.words[number], self.model.reader
        running = finished = None
        if self.checkpoints is not None:
            seconds = self.request.settings.checkpoint_seconds
            running = Checkpoint(
                self.checkpoints / f"state-{number}.safetensors", identity, seconds
            )
            finished = Checkpoint(self.checkpoints / f"members-{number}.safetensors", identity)
            if finished.path.exists():
                return Members(finished.read, words)
        question = np.searchsorted(share.questions, self.answers.questions[share.rows])
        label = (
            "Training" if len(self.shares) == 1 else f"Ensemble {number + 1} of {len(self.shares)}"
        )
        weights = fine_tune(
            reader,
            self.pretrained.weights,
            encoded,
            words,
            share.grid.targets(self.scores[share.rows], question, reader.architecture.classes),
            share.split,
            self.recipe,
            compute=self.compute,
            layout=self.layout,
            checkpoint=running,
            label=label,
        )
        if running and finished and len(self.shares) > 1:
            finished.write(weights)
            running.path.unlink(missing_ok=True)
            if jax.process_count() == 1:  # on disk from here on, so that memory stays flat
                return Members(finished.read, words)
        return Members(weights.copy, words)

    def _announce(self, longer: np.ndarray) -> None:
        origin, shape = self.model.origin, self.model.reader.architecture
        trained = (
            f"the top {shape.encoder.layers - shape.shared_layers}"
            if shape.shared_layers
            else "all"
        )
        logger.info(
            "Method %s with %d member(s) of %s; preset %s (%s of %d layers %s); %s on %d × %s.",
            self.request.method,
            self.recipe.members,
            origin["encoder"],
            origin["preset"],
            trained,
            shape.encoder.layers,
            "adapted by LoRA" if shape.lora_rank else "trained",
            "bfloat16" if self.compute.bfloat16 else "float32",
            jax.device_count(),
            jax.devices()[0].device_kind,
        )
        logger.info(
            "Rows: %(train)d to train, %(validation)d to validate, %(calibration)d to calibrate.",
            origin["rows"],
        )
        if pooled := sum(len(s.questions) for s in self.shares if len(s.questions) > 1):
            logger.info(
                "%d questions share one ensemble, for lack of rows; its calibration is pooled.",
                pooled,
            )
        if longer.any():
            window = self.model.reader.geometry.length
            logger.info(
                "%d training answers pass %d tokens, and are read in windows.", longer.sum(), window
            )


def group_questions(questions: np.ndarray, rows_per_ensemble: int) -> list[list[str]]:
    """A question with enough rows stands alone, and the small ones share one ensemble."""
    names, counts = np.unique(questions, return_counts=True)
    small = counts < rows_per_ensemble
    if 0 < counts[small].sum() < LEAST_ROWS and not small.all():
        small[np.argmin(np.where(small, np.inf, counts))] = True
    return [[name] for name in names[~small].tolist()] + (
        [names[small].tolist()] if small.any() else []
    )


def _share(
    questions: list[str],
    answers: Answers,
    scores: np.ndarray,
    targets: list[str],
    scales: ScaleBook,
    request: Request,
) -> _Share:
    rows = np.flatnonzero(np.isin(answers.questions, questions))
    validation = request.settings.validation
    split = split_rows(
        answers.questions[rows],
        calibration=request.calibration,
        validation=validation,
        seed=request.seed,
    )
    for target, column in zip(targets, scores[rows].T, strict=True):
        if any(np.isnan(column[part]).all() for part in (split.train, split.validation)):
            where = f" in question {questions[0]}" if len(questions) == 1 and questions[0] else ""
            raise InputError(
                f"{target!r} has too few scores{where} ({np.isfinite(column).sum()}) to train on "
                "some and validate on others."
            )
    return _Share(questions, rows, split, Grid([scales[question] for question in questions]))


def _warn_of_unknown_words(pretrained: Pretrained, tokenized: Tokenized) -> None:
    unknown = sum(answer.count(pretrained.tokenizer.unk_token_id) for answer in tokenized.answers)
    if (share := unknown / max(sum(map(len, tokenized.answers)), 1)) > 0.05:
        logger.warning(
            "%s cannot read %.0f%% of the answers' words. Choose an --encoder for their language.",
            pretrained.name,
            100 * share,
        )
