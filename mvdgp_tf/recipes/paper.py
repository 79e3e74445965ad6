"""The recipe of Zhu, Zhao and Sun (2020): train a DNN, fit an SVGP to each block, copy them in, and fine-tune."""

from dataclasses import dataclass, replace

from mvdgp_tf.data.screening.fitting import fit_screens
from mvdgp_tf.data.sources import Rows, Source, training_rows
from mvdgp_tf.engine.strategies import as_strategy, synchronise
from mvdgp_tf.inference.sghmc import SGHMC, Sampler
from mvdgp_tf.layers.screen import ViewScreen
from mvdgp_tf.learners.task import sample_size
from mvdgp_tf.models.from_data import ARCHITECTURE_OPTIONS
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.base import Calibration, Callbacks, Fitted, Recipe
from mvdgp_tf.recipes.holdout import MOST_HELD, Holdout, split
from mvdgp_tf.recipes.pretraining.schedule import Schedule
from mvdgp_tf.recipes.pretraining.stages import Pretrainer
from mvdgp_tf.recipes.running.runner import StageRunner

_CHAIN_STEPS = 6000
_CHAIN_LEARNING_RATE = 0.01


@dataclass(frozen=True)
class PaperRecipe(Recipe):
    """Every stage reads batches, so it fits a stream of any length."""

    def fit(self, problem: Problem, callbacks: Callbacks = ()) -> Fitted:
        problem = self.rows_to_learn_from(problem)
        holdout = Holdout.of(problem, self.options, is_required=False)
        stages = self._start(problem, holdout, self.stage_runner(problem))
        return self._finish(stages, holdout, callbacks)

    def _start(self, problem: Problem, holdout: Holdout, runner: StageRunner) -> Pretrainer:
        """Build the model, and train its DNN."""
        model = self._build(problem)
        train, held = split(problem.source.map(model.check_rows), holdout.is_held)
        if isinstance(train, Rows):
            model.head.start_from(train.y, train.weights)
        choices = self.options.given("batch_size", "epochs", "dnn_epochs", "svgp_epochs", "learning_rate")
        schedule = Schedule.for_model(model, training_rows(train), **choices)
        train = train.rebatched(schedule.batch_size)
        if isinstance(model.inference, SGHMC):
            schedule = self._plan_chain(model.inference, schedule, train)

        stages = Pretrainer(model, train, schedule, runner, problem.validation or held, holdout.stops_dnn)
        if self.options.pretrain:
            stages.fit_dnn()
        return stages

    def _finish(self, stages: Pretrainer, holdout: Holdout, callbacks: Callbacks) -> Fitted:
        """Fit the SVGPs, copy them in, and fine-tune every layer."""
        options = self.options
        model = stages.model
        schedule = stages.schedule
        is_variational = options.inference == "variational"
        if options.pretrain:
            stages.fit_svgps("adam" if options.pretrain == "adam" else "closed_form")
        if is_variational and options.kl_weight is None:
            model.kl_weight = schedule.kl_weight
        stages.runner.fit(
            "fine_tuning",
            model,
            stages.source,
            schedule.batch_size,
            schedule.epochs,
            schedule.learning_rate,
            validation=stages.validation,
            stop_early=is_variational and holdout.stops_fine_tuning,
            decay=is_variational,
            callbacks=callbacks,
        )
        if not schedule.epochs:  # `fit` would have done it
            model.forget_rows(stages.source)
        calibration = None
        if stages.validation is not None:
            rows = model.check_rows(stages.validation.sample(MOST_HELD, options.seed))
            calibration = Calibration(rows.y, model.predict_outputs(rows))
        dnn = stages.result.dnn if options.pretrain else None
        return Fitted(model, stages.runner.histories, calibration, dnn)

    def _build(self, problem: Problem) -> MvDGP:
        options = self.options
        screens = fit_screens(problem.source.sample(sample_size(problem.source), options.seed), options.seed)
        with as_strategy(options.strategy).scope():
            model = MvDGP.from_data(
                problem.source,
                likelihood=problem.likelihood,
                screens=[ViewScreen(screen) for screen in screens],
                class_weight=problem.class_weight,
                sampler=Sampler() if options.inference == "sghmc" else None,
                prediction_dtype="float64",
                keep_rows=options.keep_rows,
                seed=options.seed,
                **options.given(*ARCHITECTURE_OPTIONS, "kl_weight", "natural_gradient", "num_data"),
            )
        synchronise(model)
        return model

    def _plan_chain(self, chain: SGHMC, schedule: Schedule, source: Source) -> Schedule:
        """Give two thirds of the steps to burn-in, and spread the samples over the rest."""
        steps_per_epoch = source.num_batches(schedule.batch_size)
        epochs = self.options.epochs or -(-_CHAIN_STEPS // steps_per_epoch)
        steps = epochs * steps_per_epoch
        spacing = max(steps // (3 * chain.samples.shape[0]), 1)
        chain.settings = replace(chain.settings, burn_in=steps // 3, spacing=spacing)  # of two steps each
        return replace(schedule, epochs=epochs, learning_rate=self.options.learning_rate or _CHAIN_LEARNING_RATE)
