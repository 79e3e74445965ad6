"""The whole fit: build a model for the data, pre-train it, and fine-tune it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mvdgp_tf.data.sources import Rows, Source, training_rows
from mvdgp_tf.engine.strategies import as_strategy, synchronise
from mvdgp_tf.inference.sghmc import SGHMC, Sampler
from mvdgp_tf.models.dnn import MultiViewDNN
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.models.plan import Schedule, default_schedule
from mvdgp_tf.training.holdout import hold_out
from mvdgp_tf.training.noisy_targets import add_noise_margin, for_clean_targets, for_noisy_targets
from mvdgp_tf.training.pretraining import METHODS, Pretrainer, shape_of
from mvdgp_tf.training.stages import History, StageRunner

_MAX_VALIDATION_ROWS = 4096
_CHAIN_STEPS = 6000


@dataclass(frozen=True)
class Fitted:
    model: MvDGP
    history: dict[str, History]
    dnn: MultiViewDNN | None


@dataclass(frozen=True)
class Recipe:
    model_options: Mapping[str, Any]
    """For `MvDGP.from_data`."""
    schedule_options: Mapping[str, Any]
    """Fields of `Schedule`; None leaves the default."""
    seed: int
    pretrain: bool | str = True
    inference: str = "variational"
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    strategy: Any = None
    verbose: bool = False
    log_dir: Any = None
    checkpoint_dir: Any = None

    def __post_init__(self) -> None:
        for name, allowed in (
            ("pretrain", (True, False, *METHODS)),
            ("inference", ("variational", "sghmc")),
            ("early_stopping", (True, False, "auto")),
        ):
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        if not 0 < self.validation_fraction < 1:
            raise ValueError(f"validation_fraction must lie between 0 and 1, not {self.validation_fraction!r}.")

    def fit(self, source: Source, validation: Source | None, stratify: bool, callbacks: Any = ()) -> Fitted:
        stop_early = bool(self.early_stopping)
        if validation is None and self._holds_out(source) and isinstance(source, Rows):
            size = int(np.clip(round(self.validation_fraction * source.num_rows), 1, _MAX_VALIDATION_ROWS))
            source, validation = hold_out(source, size, self.seed, stratify)
        options = {"prediction_dtype": "float64", "sampler": Sampler() if self.inference == "sghmc" else None}
        with as_strategy(self.strategy).scope():
            model = MvDGP.from_data(source, seed=self.seed, **{**options, **self.model_options})
        synchronise(model)
        source, validation = source.map(model.check_rows), validation and validation.map(model.check_rows)

        schedule = default_schedule(shape_of(model, training_rows(source)), **self.schedule_options)
        if isinstance(model.inference, SGHMC):
            schedule = self._plan_chain(model.inference, schedule, source.rebatched(schedule.batch_size))
            stop_early = False
        source = source.rebatched(schedule.batch_size)
        settings = (schedule, self.pretrain, self.inference, stop_early, validation and validation.num_rows)
        runner = StageRunner(model, source, settings, self.verbose, self.log_dir, self.checkpoint_dir)

        history, dnn = {}, None
        if self.pretrain:
            # The DNN is validated only to be watched: it does not stop early.
            watched = validation if self.log_dir is not None else None
            method = METHODS[0] if not isinstance(self.pretrain, str) else self.pretrain
            stages = Pretrainer(model, source, schedule, runner, watched).run(method)
            history, dnn = dict(stages), stages.dnn
            if self.inference == "variational" and stop_early and self.schedule_options.get("epochs") is None:
                schedule = for_noisy_targets(schedule, stages.noise_share, model, source)
                if self.schedule_options.get("learning_rate") is None:
                    schedule = for_clean_targets(schedule, stages.noise_share, source.num_rows)
        if self.inference == "variational":
            model.kl_weight = self.model_options.get("kl_weight", schedule.kl_weight)
        history["fine_tuning"] = runner.fit(
            "fine_tuning",
            model,
            source,
            schedule.batch_size,
            schedule.epochs,
            schedule.learning_rate,
            validation=validation,
            stop_early=stop_early,
            decay=self.inference == "variational",
            warm_up=schedule.warm_up,
            callbacks=callbacks,
        )
        if self.inference == "variational":
            add_noise_margin(model, schedule.noise_margin)
        return Fitted(model, history, dnn)

    def _plan_chain(self, chain: SGHMC, schedule: Schedule, source: Source) -> Schedule:
        """Give two thirds of the steps to burn-in, and spread the samples over the rest."""
        steps_per_epoch = source.num_batches(schedule.batch_size)
        epochs = self.schedule_options.get("epochs") or -(-_CHAIN_STEPS // steps_per_epoch)
        steps = epochs * steps_per_epoch
        spacing = max(steps // (3 * len(chain.samples.numpy())), 1)
        chain.settings = replace(chain.settings, burn_in=steps // 3, spacing=spacing)
        return replace(schedule, epochs=epochs, learning_rate=self.schedule_options.get("learning_rate") or 0.01)

    def _holds_out(self, source: Source) -> bool:
        if self.early_stopping == np.True_ and not isinstance(source, Rows):
            raise ValueError("Rows can't be held out of a stream. For early stopping, pass validation_data to fit.")
        return self.early_stopping == np.True_ or (
            self.early_stopping == "auto" and isinstance(source, Rows) and source.num_rows > 10_000
        )
