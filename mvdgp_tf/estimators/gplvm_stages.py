"""The stages of a `DeepGPLVM`'s fit.

1. One layer is trained without some held-out groups of rows.
2. Hidden layers, if any are wanted, start from it and are trained on the same rows.
3. Held-out cells choose the depth, if that is open, and calibrate the filling of gaps.
4. The chosen model goes on training, on all rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mvdgp_tf.engine.strategies import as_strategy, synchronise
from mvdgp_tf.estimators.gplvm_options import LatentOptions
from mvdgp_tf.keras import keras
from mvdgp_tf.metrics.significance import is_clear_gain
from mvdgp_tf.models.gplvm import defaults, queries
from mvdgp_tf.models.gplvm.calibration import GapTrial, ViewCalibration, try_out
from mvdgp_tf.models.gplvm.holding_out import held_out_rows
from mvdgp_tf.models.gplvm.model import Design, LatentModel
from mvdgp_tf.models.gplvm.rows import NumberedRows
from mvdgp_tf.models.gplvm.start import carry_over, deepen, initialise
from mvdgp_tf.recipes.running.runner import History, StageRunner

# Of the default number of steps. A calibration is of use only if the model changes little after it.
_FIRST_SHARE = 0.8
_LAST_SHARE = 0.4
_UNSETTLED = 0.5  # of the most that Adam can move a log noise in one stage


class LatentFit(NamedTuple):
    """What the stages have made."""

    model: LatentModel
    history: History  # of the last stage
    calibrations: list[ViewCalibration | None]
    held_out_errors: dict[int, float]  # by the number of layers


def fit_afresh(
    options: LatentOptions, design: Design, rows: NumberedRows, callbacks: Sequence[keras.callbacks.Callback]
) -> LatentFit:
    """Run all stages.

    :param options: The estimator.
    :param design: Of the deepest model to try.
    :param rows: The training rows, with their groups.
    :param callbacks: For the last stage.
    :return: The fit.
    """
    is_held_out = held_out_rows(rows.group_numbers(), options.validation_fraction, design.seed)
    held_out = rows.take(is_held_out)
    kept = rows.subset(np.flatnonzero(~is_held_out)) if held_out.num_rows else rows
    is_depth_open = isinstance(options.hidden_layers, str)
    if is_depth_open and not held_out.num_rows:
        design = replace(design, hidden_layers=())
    stages = _Stages(options, rows, (design, options.validation_fraction))

    with stages.strategy.scope():
        model = LatentModel(rows.schemas, replace(design, hidden_layers=()), rows.whole_rows())
        model.trained_rows = np.flatnonzero(~is_held_out)
        initialise(model, rows)
    if held_out.num_rows or design.hidden_layers:
        stages.train_until_settled("shallow", model, kept)
    candidates = [model]
    if design.hidden_layers:
        with stages.strategy.scope():
            deep = LatentModel(rows.schemas, design, model.whole_rows)
            deepen(deep, model)
        if held_out.num_rows:
            stages.train("deep", deep, kept, _FIRST_SHARE)
        candidates = [model, deep] if is_depth_open else [deep]

    trials = [try_out(candidate, held_out) for candidate in candidates] if held_out.num_rows else []
    best = int(len(trials) == 2 and _is_better(trials[1], trials[0]))
    model = candidates[best]
    if held_out.num_rows:
        values = model.latents.values.numpy()
        values[is_held_out] = queries.infer(model, held_out, robust=True).packed
        model.latents.values.assign(values)
        model.trained_rows = np.arange(rows.num_rows)
    errors = {
        len(candidate.design.hidden_layers) + 1: float(trial.errors.sum() / trial.cells)
        for candidate, trial in zip(candidates, trials, strict=False)
        if trial.cells
    }
    history = stages.train("gplvm", model, rows, _LAST_SHARE if held_out.num_rows else 1.0, callbacks)
    return LatentFit(model, history, trials[best].calibrations if trials else [], errors)


def fit_on(
    options: LatentOptions,
    design: Design,
    rows: NumberedRows,
    callbacks: Sequence[keras.callbacks.Callback],
    earlier: LatentModel,
) -> tuple[LatentModel, History]:
    """Run the last stage alone, from an earlier model. It may have seen any of the rows, so none is held out.

    :param options: The estimator.
    :param design: With the earlier model's shape.
    :param rows: The training rows.
    :param callbacks: The user's.
    :param earlier: The fitted model, which stays as it is.
    :return: The new model, and its history.
    """
    latents = queries.infer(earlier, rows, robust=False)
    stages = _Stages(options, rows, (design, int(earlier.step)))
    with stages.strategy.scope():
        model = LatentModel(rows.schemas, design, rows.whole_rows())
        carry_over(model, earlier)
        model.latents.values.assign(latents.packed)
    return model, stages.train("gplvm", model, rows, 1.0, callbacks)


class _Stages:
    """Trains the stages of one fit. Unless `epochs` is given, each takes its `share` of the default number of steps."""

    def __init__(self, options: LatentOptions, rows: NumberedRows, settings: object) -> None:
        self.options = options
        self.steps = defaults.steps(rows.num_rows, options.batch_size)
        self.strategy = as_strategy(options.strategy)
        settings = (settings, options.hidden_layers, options.batch_size, options.epochs, options.learning_rate)
        folders = (options.log_dir, options.checkpoint_dir)
        self.runner = StageRunner(self.strategy, rows, settings, options.verbose, *folders)

    def train(
        self,
        stage: str,
        model: LatentModel,
        rows: NumberedRows,
        share: float,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> History:
        batch_size = self.options.batch_size
        epochs = self.options.epochs or math.ceil(share * self.steps / rows.num_batches(batch_size))
        with self.strategy.scope():
            synchronise(model)
        return self.runner.fit(stage, model, rows, batch_size, epochs, self.options.learning_rate, callbacks=callbacks)

    def train_until_settled(self, stage: str, model: LatentModel, rows: NumberedRows) -> None:
        """A short stage ends before a small noise has been reached. Unless `epochs` is given, it then runs again."""
        before = np.array([decoder.noise() for decoder in model.decoders])
        self.train(stage, model, rows, _FIRST_SHARE)
        fall = np.log(before / np.array([decoder.noise() for decoder in model.decoders])).max()
        reach = _FIRST_SHARE * self.steps * self.options.learning_rate / 2  # the rate decays to almost 0
        if self.options.epochs is None and fall > _UNSETTLED * reach:
            self.train(f"{stage}_again", model, rows, _FIRST_SHARE)


def _is_better(deep: GapTrial, shallow: GapTrial) -> bool:
    """Whether the deeper model's errors are smaller by more than chance, group by group."""
    variance = shallow.errors.sum() / max(shallow.cells, 1)
    return variance > 0 and is_clear_gain((shallow.errors - deep.errors) / (2.0 * variance), shallow.groups)
