import logging
import signal

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from jaxuq import (
    CheckpointMismatch,
    InputError,
    Tied,
    TrainingStopped,
    apply_ensemble,
    fit_ensemble,
    init_ensemble,
    load_ensemble,
    save_ensemble,
)
from jaxuq.training import array_store
from jaxuq.training.batches import BatchSource, shuffled_rows
from jaxuq.training.checkpoint import Checkpoint, remove_checkpoints
from jaxuq.training.layout import Layout
from jaxuq.training.step import UpdateRule, kept_steps
from tests.training.small import OPTIMIZER, Network, assert_close, batches, fresh, loss, pick, rows

SOURCE = BatchSource(lambda epoch, first: batches(10 * epoch + first), 5, 5)


def fit(data, state=None, **options):
    return fit_ensemble(state or fresh(), loss, OPTIMIZER, data, keep_programs=True, **options)


def test_every_member_sees_every_row_each_epoch_in_an_order_of_its_own():
    source = shuffled_rows(np.arange(300), 2, np.array([[0], [1]]))
    calls = range(0, source.steps_per_epoch, source.steps_per_call)
    first, second = (np.hstack([source.make(e, step) for step in calls]) for e in (0, 1))
    for order in (*first, *second):
        assert sorted(order.ravel()) == list(range(300))
    assert len({order.tobytes() for order in (*first, *second)}) == 4


def test_a_fit_learns_and_ends_at_each_members_least_validation_loss():
    held_out = rows(1100, seed=1)
    state = fit(rows(), epochs=30, batch_size=16, validation=held_out)
    errors = ((apply_ensemble(state, held_out["x"]) - held_out["y"]) ** 2).mean(1)
    assert_close(errors, state.best_loss, 1e-4)
    assert (errors < 0.2 * held_out["y"].var()).all()


def test_each_member_keeps_its_best_epoch_and_stops_when_stale():
    scripted = iter([[1, 3, 3, 1], [2, 2, 1, 2], [3, 1, 2, 3], [3, 2, 3, 3]])
    seen = []

    def validate(state):
        seen.append(jax.tree.map(np.array, state.params))
        return np.array(next(scripted))

    state = fit(SOURCE, epochs=4, validation=validate, patience=2)
    for member, epoch in enumerate([0, 2, 1, 0]):
        assert_close(pick(state.params, member), pick(seen[epoch], member), atol=0)
    assert state.step.tolist() == [15, 20, 20, 15]


def test_members_with_tied_weights_choose_one_epoch_together():
    class Line(nnx.Module):
        def __init__(self, rngs):
            self.slope, self.offset = Tied(np.zeros(3, "f")), nnx.Param(rngs.normal(()))

        def __call__(self, x):
            return x @ self.slope[...] + self.offset[...]

    scripted, seen = iter([[1, 5], [2, 2], [4, 1]]), []

    def validate(state):
        seen.append(jax.tree.map(np.array, (state.params, state.tied)))
        return np.array(next(scripted))

    state = init_ensemble(Line, OPTIMIZER, jax.random.key(0), 2)
    state = fit(rows(), state, epochs=3, validation=validate)
    assert_close((state.params, state.tied), seen[1], atol=0)


def test_members_may_have_different_numbers_of_steps():
    state = fit(BatchSource(SOURCE.make, [7, 2, 5, 6], 5), epochs=2)
    assert state.step.tolist() == [14, 4, 10, 12]


def test_a_dead_member_is_reported(caplog):
    data = batches()
    data["y"][1, 2] = np.inf
    with caplog.at_level(logging.WARNING):
        fit(BatchSource(lambda *_: data, 5, 5), epochs=1)
    assert "Member 1 stopped at step 2," in caplog.text
    data["y"][:] = np.nan
    with pytest.raises(InputError, match=r"Every member.*NaN"):
        fit(BatchSource(lambda *_: data, 5, 5), epochs=1)


@pytest.mark.parametrize("background", [False, True])
def test_a_resumed_run_equals_an_unbroken_one(background, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(array_store, "_has_room_for_a_copy", lambda arrays: background)
    source, checkpoint = BatchSource(SOURCE.make, 7, 5), Checkpoint(tmp_path / "run", "id", 0)

    def failing(epoch, first):
        if (epoch, first) == (1, 5):
            raise KeyboardInterrupt
        return source.make(epoch, first)

    with pytest.raises(KeyboardInterrupt):
        fit(BatchSource(failing, 7, 5), epochs=3, checkpoint=checkpoint)
    checkpoint.wait()
    with caplog.at_level(logging.INFO, "jaxuq"):
        resumed = fit(source, epochs=3, checkpoint=Checkpoint(checkpoint.path, "id"))
    assert "Resuming at step 12 of 21" in caplog.text
    assert_close(resumed.params, fit(source, epochs=3).params, atol=0)


def test_a_folder_lets_a_run_go_on_for_longer_and_refuses_anything_else(tmp_path):
    folder = tmp_path / "checkpoints" / "run"
    fit(rows(), epochs=1, checkpoint=folder)
    longer = fit(rows(), epochs=2, checkpoint=folder)
    assert_close(longer.params, fit(rows(), epochs=2).params, atol=0)
    assert sorted(path.name for path in folder.iterdir()) == ["run.json", "step_6"]
    with pytest.raises(InputError, match="other data or settings"):
        fit(rows(seed=1), epochs=2, checkpoint=folder)
    wider = fresh()
    wider.params["last"]["bias"].set_value(np.zeros((4, 2), np.float32))
    with pytest.raises(InputError, match=r"last/bias.* \(4, 1\) there, and \(4, 2\) here"):
        Checkpoint(folder, (folder / "run.json").read_text().split('"')[5]).restore(
            jax.device_put(wider), Layout()
        )
    for file in (folder / "step_6").rglob("d/*"):
        file.write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        fit(rows(), epochs=2, checkpoint=folder)

    (folder / "notes.txt").write_text("mine")
    remove_checkpoints(folder.parent)
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": np.ones((4, 3)), "y": np.ones(5)}, {}, "Every array in data"),
        (rows(), {"validation": {"x": np.ones((0, 3))}}, "Every array in validation"),
        (rows(), {"epochs": 0}, "epochs"),
        (rows(), {"patience": 2}, "patience needs validation"),
    ],
)
def test_mistakes_name_their_argument(data, options, message):
    with pytest.raises(InputError, match=message):
        fit(data, **options)


def test_a_loss_that_reads_a_changed_variable_is_traced_again():
    weight = 0.0

    def weighted(module, batch, key):
        return weight * loss(module, batch, key)

    optimizer = optax.sgd(0.1)
    still = fit_ensemble(fresh(optimizer=optimizer), weighted, optimizer, rows(), epochs=1)
    weight = 1.0
    moved = fit_ensemble(fresh(optimizer=optimizer), weighted, optimizer, rows(), epochs=1)
    assert not np.allclose(still.params["last"]["bias"][...], moved.params["last"]["bias"][...])


def test_validation_rows_that_give_no_loss_are_refused():
    with pytest.raises(InputError, match="on validation is NaN"):
        fit(rows(), epochs=1, validation=rows() | {"y": np.r_[np.nan, np.ones(69)]})


def test_a_member_with_no_finite_validation_loss_ends_with_its_last_weights():
    state = fit(SOURCE, epochs=2, validation=lambda _: np.array([np.inf, np.nan] * 2))
    assert_close(state.params, fit(SOURCE, epochs=2).params, atol=0)


@pytest.mark.parametrize("name", ["set [9]", "a*b?", "50%20 #1"])
def test_a_run_resumes_under_any_folder_name(name, tmp_path, caplog):
    fit(SOURCE, epochs=1, checkpoint=tmp_path / name / "run")
    with caplog.at_level(logging.INFO, "jaxuq"):
        resumed = fit(SOURCE, epochs=2, checkpoint=tmp_path / name / "run")
    assert "Resuming at step 5" in caplog.text
    assert_close(resumed.params, fit(SOURCE, epochs=2).params, atol=0)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_signal_after_the_last_step_saves_the_run_and_stops(tmp_path, caplog):
    def signal_at_the_end(progress):
        if progress.step == progress.total_steps:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(TrainingStopped):
        fit(SOURCE, epochs=2, checkpoint=Checkpoint(tmp_path, "id"), callback=signal_at_the_end)
    with caplog.at_level(logging.INFO, "jaxuq"):
        fit(SOURCE, epochs=2, checkpoint=Checkpoint(tmp_path, "id"))
    assert "Resuming at step 10 of 10" in caplog.text


def test_a_state_that_training_used_up_is_refused_by_name():
    start = fresh()
    fit(rows(), start, epochs=1)
    with pytest.raises(RuntimeError, match="used up"):
        fit(rows(), start)
    with pytest.raises(RuntimeError, match="used up"):
        apply_ensemble(start, rows()["x"])


@pytest.mark.parametrize(
    "changes",
    [
        {"loss": lambda *given: 2 * loss(*given)},
        {"loss": lambda *given: loss(*given) ** 2},
        {"optimizer": optax.chain(optax.clip_by_global_norm(0.5), optax.adamw(0.02))},
        {"penalty": lambda module: 1e-6 * module.last.bias[...].sum()},
        {"params": lambda params: jax.tree.map(lambda leaf: 1.01 * leaf, params)},
    ],
    ids=["scaled", "squared", "rate", "penalty", "start"],
)
def test_a_finished_checkpoint_refuses_another_computation(changes, finished):
    given, state = {"loss": loss, "optimizer": OPTIMIZER} | changes, fresh()
    state = state.replace(params=given.pop("params", lambda same: same)(state.params))
    with pytest.raises(CheckpointMismatch, match="loss, optimizer or start"):
        fit_ensemble(state, data=rows(), epochs=1, checkpoint=finished, **given)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "run"
    fit(rows(), epochs=1, checkpoint=folder)
    return folder


def test_a_callback_sees_the_losses_and_stops_a_fit():
    seen = []
    state = fit(SOURCE, epochs=9, callback=lambda so_far: seen.append(so_far) or so_far.epoch == 2)
    assert state.step.tolist() == [10] * 4
    assert [(each.step, each.total_steps) for each in seen] == [(5, 45), (10, 45)]
    _, expected = kept_steps(UpdateRule(loss, OPTIMIZER))(fresh(), SOURCE.make(0, 0))
    assert_close(seen[1].loss[:, :5], expected)


def test_weights_load_for_prediction_without_an_optimizer(tmp_path):
    state = fit(SOURCE, epochs=1)
    save_ensemble(state, tmp_path / "model")
    loaded = load_ensemble(tmp_path / "model", Network)
    assert_close(apply_ensemble(loaded, rows()["x"]), apply_ensemble(state, rows()["x"]), atol=0)
    with pytest.raises(ValueError, match="only predict"):
        fit(SOURCE, loaded)
    with pytest.raises(InputError, match="like does not match"):
        load_ensemble(tmp_path / "model", lambda rngs: nnx.Linear(3, 1, rngs=rngs))
