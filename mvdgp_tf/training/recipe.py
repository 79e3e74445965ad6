"""The whole fit: build a model for the data, pre-train it, and fine-tune it.

The SVGPs can be fitted to the DNN's activations, which gives the *guided* model, or to the targets themselves, which
gives the *pooled* one. Unless an option asks for the first, rows that the DNN has not seen choose between them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Rows, Source, training_rows
from mvdgp_tf.engine.strategies import as_strategy, from_chief, synchronise
from mvdgp_tf.heads import ClassHead, head_class
from mvdgp_tf.inference.sghmc import SGHMC, Sampler
from mvdgp_tf.inference.variational import Variational
from mvdgp_tf.keras import keras
from mvdgp_tf.models import plan
from mvdgp_tf.models.dnn import MultiViewDNN
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.training import pooled, solving
from mvdgp_tf.training.holdout import choose_held, is_clear_gain, split
from mvdgp_tf.training.pretraining import METHODS, Pretrainer, shape_of
from mvdgp_tf.training.stages import History, StageRunner
from mvdgp_tf.training.svgps import svgp_parameters

_MAX_VALIDATION_ROWS = 4096
_CHAIN_STEPS = 6000
# The pooled model has its own shape, and is solved in closed form.
_GUIDED_OPTIONS = ("view_layers", "shared_layers", "covariance", "mean_function", "kernel", "natural_gradient")
_POOLED_LIKELIHOODS = ("gaussian", "bernoulli", "softmax", "multilabel", "survival")

Callbacks = Sequence[keras.callbacks.Callback]


class Fitted(NamedTuple):
    model: MvDGP
    history: dict[str, History]
    dnn: MultiViewDNN | None
    unseen: tuple[np.ndarray, dict[str, np.ndarray]] | None
    """The targets of some rows, and the model's outputs for them out of sample, if there are such rows."""


class _Parts(NamedTuple):
    """The rows of one fit."""

    train: Source
    """What the DNN and the guided model train on."""
    validation: Source | None
    """What they stop early on."""
    held: np.ndarray
    """Which rows are not in `train`."""


@dataclass(frozen=True)
class Recipe:
    """The estimators' options, which `MvDGPClassifier` documents."""

    model_options: Mapping[str, Any]
    """For `MvDGP.from_data`."""
    schedule_options: Mapping[str, Any]
    """Fields of `Schedule`; None leaves the default."""
    seed: int
    pretrain: bool | str = True
    inference: str = "variational"
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    strategy: tf.distribute.Strategy | str | None = None
    verbose: bool = False
    log_dir: str | PathLike[str] | None = None
    checkpoint_dir: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        for name, allowed in (
            ("pretrain", (True, False, *METHODS, "pooled")),
            ("inference", ("variational", "sghmc")),
            ("early_stopping", (True, False, "auto")),
        ):
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        if not 0 < self.validation_fraction < 1:
            raise ValueError(f"validation_fraction must lie between 0 and 1, not {self.validation_fraction!r}.")

    def fit(self, source: Source, validation: Source | None, callbacks: Callbacks = ()) -> Fitted:
        stratify = issubclass(head_class(self.model_options["likelihood"]), ClassHead)
        may_pool = self._may_pool(source)
        if may_pool and not isinstance(source, Rows):
            source = reduce(Rows.append, source.parts(source.chunk_size))
        parts = self._hold_out(source, validation, stratify, may_pool)
        options = {"prediction_dtype": "float64", "sampler": Sampler() if self.inference == "sghmc" else None}
        with as_strategy(self.strategy).scope():
            guided = MvDGP.from_data(source, seed=self.seed, **{**options, **self.model_options})
        synchronise(guided)
        given, whole = validation and validation.map(guided.check_rows), source.map(guided.check_rows)
        train, validation = parts.train.map(guided.check_rows), parts.validation
        if isinstance(train, Rows):
            guided.head.start_from(train.y, train.weights)

        schedule = plan.default_schedule(shape_of(guided, training_rows(train)), **self.schedule_options)
        train = train.rebatched(schedule.batch_size)
        if isinstance(guided.inference, SGHMC):
            schedule = self._plan_chain(guided.inference, schedule, train)
        settings = (schedule, self.pretrain, self.inference, self.early_stopping, validation and validation.num_rows)
        runner = StageRunner(guided, whole, settings, self.verbose, self.log_dir, self.checkpoint_dir)
        stages = Pretrainer(guided, train, schedule, runner, validation, self._stops_early("dnn_epochs"))
        if self.pretrain:
            stages.fit_dnn()
        stop_early = self._stops_early("epochs") or (given is not None and bool(self.early_stopping))
        # The pooled model gives two classes one output.
        if not may_pool or not isinstance(whole, Rows) or (stratify and guided.head.width == 2):
            return self._fit_guided(stages, stop_early, callbacks)

        solved = solving.solve(guided, whole, parts.held, self.model_options.get("num_inducing"))

        def gains(rival: MvDGP | MultiViewDNN) -> np.ndarray:
            theirs = rival.log_density(solved.rows.take(np.flatnonzero(solved.held))) - solved.log_density[solved.held]
            return from_chief(guided.distribute_strategy, [theirs])[0]

        if self.pretrain != "pooled" and is_clear_gain(
            gains(stages.result.dnn) + plan.fine_tuning_gain(whole.num_rows)
        ):
            fitted, final = self._fit_guided(stages, stop_early, callbacks), gains(guided)
            # A tie goes to the pooled model, unless that has seen only a sample of the rows.
            if is_clear_gain(final) or (solved.rows.num_rows < whole.num_rows and not is_clear_gain(-final)):
                return fitted
        return self._fit_pooled(stages, solved, given, stop_early, callbacks)

    def _may_pool(self, source: Source) -> bool:
        obstacles = [name for name in _GUIDED_OPTIONS if self.model_options.get(name) not in (None, False)]
        obstacles += ["likelihood"] * (self.model_options["likelihood"] not in _POOLED_LIKELIHOODS)
        obstacles += ["inference"] * (self.inference != "variational")
        if not isinstance(source, Rows) and training_rows(source) > plan.pooled_rows(source):
            obstacles.append("a stream of this length")
        if self.pretrain == "pooled" and obstacles:
            raise ValueError(f"pretrain='pooled' can't be combined with {obstacles[0]}.")
        return self.pretrain in (True, "pooled") and not obstacles

    def _stops_early(self, epochs_option: str) -> bool:
        if self.early_stopping == "auto":
            return self.schedule_options.get(epochs_option) is None
        return bool(self.early_stopping) and (epochs_option == "epochs" or not self.schedule_options.get(epochs_option))

    def _hold_out(self, source: Source, validation: Source | None, stratify: bool, may_pool: bool) -> _Parts:
        is_asked = validation is None and self.early_stopping not in ("auto", False)
        if is_asked and not isinstance(source, Rows):
            raise ValueError("Rows can't be held out of a stream. For early stopping, pass validation_data to fit.")
        size = min(round(self.validation_fraction * training_rows(source)), _MAX_VALIDATION_ROWS)
        size = max(size, 1) if is_asked else min(size, plan.held_rows(training_rows(source)))
        is_useful = validation is None and self.inference == "variational" and self._stops_early("epochs")
        if not isinstance(source, Rows) or not (is_asked or may_pool or (is_useful and size >= plan.FEWEST_HELD)):
            return _Parts(source, validation, np.empty(0, bool))
        train, held_rows = split(source, held := choose_held(source, size, self.seed, stratify))
        if is_asked and held_rows is None:
            raise ValueError(f"{source.num_rows} rows are too few to hold {size} out. Use early_stopping=False.")
        return _Parts(train, validation or held_rows, held)

    def _fit_guided(self, stages: Pretrainer, stop_early: bool, callbacks: Callbacks) -> Fitted:
        model, schedule, is_variational = stages.model, stages.schedule, self.inference == "variational"
        if self.pretrain:
            stages.fit_svgps(self.pretrain if isinstance(self.pretrain, str) else METHODS[0])
        if is_variational:
            model.kl_weight = self.model_options.get("kl_weight", schedule.kl_weight)
        fine_tuning = stages.runner.fit(
            "fine_tuning",
            model,
            stages.source,
            schedule.batch_size,
            schedule.epochs,
            schedule.learning_rate,
            validation=stages.validation,
            stop_early=is_variational and stop_early,
            decay=is_variational,
            callbacks=callbacks,
        )
        held = stages.validation
        judges = None if held is None else model.check_rows(held.sample(_MAX_VALIDATION_ROWS, self.seed))
        history, dnn = {**stages.result, "fine_tuning": fine_tuning}, stages.result.dnn if self.pretrain else None
        return Fitted(model, history, dnn, None if judges is None else (judges.y, model.predict_outputs(judges)))

    def _fit_pooled(
        self,
        stages: Pretrainer,
        solved: solving.Solved,
        validation: Source | None,
        stop_early: bool,
        callbacks: Callbacks,
    ) -> Fitted:
        names = ("num_samples", "prediction_samples", "kl_weight", "num_data", "class_weight")
        options = plan.POOLED_SAMPLES | {name: self.model_options[name] for name in names if name in self.model_options}
        start = pooled.Pooled.built(solved, stages.model, **options)
        synchronise(model := start.model)
        history = {"dnn": stages.result["dnn"], "svgp": {"loss": [-float(solved.log_density.mean())]}}
        stages.runner.record("svgp", history["svgp"], svgp_parameters(start.svgps))

        train, judges = split(start.out_of_sample, solved.held & (stop_early and validation is None))
        if validation is not None:
            judges = start.unseen(validation.sample(plan.pooled_rows(validation) // 2, self.seed))
        batch_size, epochs, rate = plan.shared_layer_schedule(train.num_rows, **self.schedule_options)
        model.inference = pooled.SharedLayerOnly()
        history["fine_tuning"] = stages.runner.fit(
            "fine_tuning",
            model,
            train,
            batch_size,
            epochs,
            rate,
            validation=judges and start.scorer(judges),
            stop_early=stop_early,
            callbacks=callbacks,
        )
        model.inference = Variational()
        model.compile(model.optimizer)
        rows = np.random.default_rng(self.seed).permutation(solved.rows.num_rows)[:_MAX_VALIDATION_ROWS]
        return Fitted(
            model, history, stages.result.dnn, (solved.rows.y[rows], start.outputs(rows, solved.solution.leak))
        )

    def _plan_chain(self, chain: SGHMC, schedule: plan.Schedule, source: Source) -> plan.Schedule:
        """Give two thirds of the steps to burn-in, and spread the samples over the rest."""
        steps_per_epoch = source.num_batches(schedule.batch_size)
        epochs = self.schedule_options.get("epochs") or -(-_CHAIN_STEPS // steps_per_epoch)
        steps = epochs * steps_per_epoch
        spacing = max(steps // (3 * chain.samples.shape[0]), 1)
        chain.settings = replace(chain.settings, burn_in=steps // 3, spacing=spacing)
        return replace(schedule, epochs=epochs, learning_rate=self.schedule_options.get("learning_rate") or 0.01)
