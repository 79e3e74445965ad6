"""DNN-guided pre-training (Koriyama and Kobayashi, 2019): a DNN, then an SVGP per layer, then the copy."""

from dataclasses import dataclass, field, replace
from os import PathLike

import numpy as np
from gpflow.models import SVGP
from numpy.typing import ArrayLike

from mvdgp_tf.data.sources import Rows, Source, training_rows
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.engine.strategies import synchronise
from mvdgp_tf.layers.precision import exact_products
from mvdgp_tf.layers.svgp_twin import copy_into, svgp_parameters
from mvdgp_tf.models import initial_values
from mvdgp_tf.models.dnn import MultiViewDNN, Regularisation
from mvdgp_tf.models.initial_values import Placement
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.recipes.holdout import FEWEST_HELD, choose_held, enough_held, split
from mvdgp_tf.recipes.pretraining.schedule import Schedule
from mvdgp_tf.recipes.pretraining.svgps import SVGPGroup, fit_in_closed_form, is_solvable, layer_data, start_svgp
from mvdgp_tf.recipes.running.checkpoints import model_fingerprint
from mvdgp_tf.recipes.running.runner import History, StageRunner

METHODS = ("closed_form", "adam")
LayerSamples = dict[str, tuple[np.ndarray, np.ndarray]]


class Pretraining(dict[str, History]):
    """The histories of the stages "dnn" and "svgp". The fitted DNN and the SVGPs, by layer, come with it."""

    dnn: MultiViewDNN
    svgps: dict[str, SVGP]
    data: LayerSamples
    """For each SVGP, a sample of the inputs and targets that it was fitted to, as its `elbo` takes them."""


def pretrain(
    model: MvDGP,
    views: AnyViews,
    y: ArrayLike | None = None,
    *,
    method: str = "closed_form",
    sample_weight: ArrayLike | None = None,
    batch_size: int | None = None,
    dnn_epochs: int | None = None,
    svgp_epochs: int | None = None,
    hidden_units: int | None = None,
    dropout: float | None = None,
    verbose: bool = False,
    log_dir: str | PathLike[str] | None = None,
    checkpoint_dir: str | PathLike[str] | None = None,
) -> Pretraining:
    """Set a model's layers from a DNN of the same shape. Follow it with `model.fit`.

    Stage 1 trains the DNN, which has two dense layers in the place of each GP layer. Stage 2 fits one GPflow SVGP to
    each such block's input and output, and copies it into its layer. Options that are left out follow from the data.

    :param model: the paper's model, as `MvDGP.from_data` builds it.
    :param views: in any form that its `fit` takes.
    :param y: the targets, unless `views` is a dataset that has them.
    :param method: how the SVGPs are fitted. "closed_form" searches the kernel's parameters and solves for q(u) in one
        pass; "adam" is the paper's minibatch training, which layers that can't be fused always get.
    :param sample_weight: a weight for each row.
    :param batch_size: the rows in a step.
    :param dnn_epochs: of stage 1. If it is left out, the DNN stops early on a few held-out rows.
    :param svgp_epochs: of stage 2, if that is by Adam.
    :param hidden_units: of each block.
    :param dropout: the rate on those units.
    :param verbose: show a progress bar for each stage.
    :param log_dir: a folder for TensorBoard.
    :param checkpoint_dir: a folder from which a broken run resumes.
    :return: both stages' histories. It also has `dnn`, `svgps` and `data`, so that `svgps[key].elbo(data[key])` and
        `predict_f` show what was copied.
    """
    if method not in METHODS:
        raise ValueError(f"The pre-training method must be one of {METHODS}, not {method!r}.")
    if model.propagation != "samples":
        raise ValueError(
            "A default model was solved for its training rows, and a DNN can't guide it. Fit a new estimator."
        )
    source = model.source(views, y, sample_weight, num_data=model.given_num_data).map(model.check_rows)
    schedule = Schedule.for_model(
        model,
        training_rows(source),
        batch_size=batch_size,
        dnn_epochs=dnn_epochs,
        svgp_epochs=svgp_epochs,
        hidden_units=hidden_units,
        dropout=dropout,
    )
    settings = (schedule, method, model_fingerprint(model))
    runner = StageRunner(model.distribute_strategy, source, settings, verbose, log_dir, checkpoint_dir)
    source = source.rebatched(schedule.batch_size)

    is_held = np.empty(0, bool)
    size = min(source.num_rows // 10, enough_held(source.num_rows))
    if isinstance(source, Rows) and dnn_epochs is None and size >= FEWEST_HELD:
        is_held = choose_held(source, model.head.holdout_strata(source.y), size, model.seed)
    train, held = split(source, is_held)
    stages = Pretrainer(model, train, schedule, runner, held, stop_early=True)
    stages.fit_dnn()
    replace(stages, source=source).fit_svgps(method)
    return stages.result


@dataclass(frozen=True)
class Pretrainer:
    """Runs the two stages on one model, and gathers their `result`."""

    model: MvDGP
    source: Source
    schedule: Schedule
    runner: StageRunner
    validation: Source | None
    stop_early: bool
    """Whether the DNN does, on `validation`."""
    result: Pretraining = field(default_factory=Pretraining)

    def fit_dnn(self) -> None:
        """Run stage 1. The likelihood's noise then starts at the DNN's error, if possible on rows it has not seen."""
        schedule = self.schedule
        regularisation = Regularisation(schedule.dropout, schedule.input_dropout, schedule.view_dropout)
        with self.model.distribute_strategy.scope():
            dnn = MultiViewDNN(self.model, schedule.hidden_units, regularisation)
            self.result.dnn = dnn
            self.result["dnn"] = self.runner.fit(
                "dnn",
                dnn,
                self.source,
                schedule.batch_size,
                schedule.dnn_epochs,
                schedule.dnn_learning_rate,
                validation=self.validation if self.stop_early or self.runner.log_dir else None,
                stop_early=self.stop_early,
            )

        def errors() -> np.ndarray:
            rows = dnn.check_rows((self.validation or self.source).sample(self.source.chunk_size, dnn.seed))
            return dnn.predict(rows) - rows.y

        self.model.head.start_from_errors(errors)

    def fit_svgps(self, method: str) -> None:
        """Run stage 2, and copy the SVGPs into the model.

        :param method: one of `METHODS`.
        """
        result = self.result
        stacks = self.model.stacks
        with self.model.distribute_strategy.scope(), initial_values.one_blas_thread(), exact_products():
            result.data, placements = self._sample_activations(result.dnn)
            result.svgps = {}
            for key, layer in stacks.distinct_layers().items():
                is_output = key == stacks.shared_keys[-1]
                least_noise = self.schedule.output_noise if is_output else self.schedule.hidden_noise
                x, y = result.data[key]
                result.svgps[key] = start_svgp(layer, result.dnn.blocks[key], x, y, least_noise, placements[key])
            result["svgp"] = self._fit_svgps(result.dnn, result.svgps, method)
        for key, svgp in result.svgps.items():
            copy_into(stacks.layers[key], svgp)
        synchronise(self.model)

    def _sample_activations(self, dnn: MultiViewDNN) -> tuple[LayerSamples, dict[str, Placement]]:
        model = self.model
        most_points = max(layer.q_mu.shape[0] for layer in model.gp_layers)
        size = initial_values.sample_size(sum(scaler.width for scaler in model.scalers), most_points)
        rows = self.source.sample(size, model.seed)
        shard = Shard.whole(rows.dense().views, has_gaps=True)
        _, joined = dnn.activations(shard)
        model.concatenate.remember(joined)
        samples = {}
        placements = {}
        for key, tensors in layer_data(dnn, shard).items():
            x, y, counts = map(np.asarray, tensors)
            counts = counts if counts.any() else ~counts
            samples[key] = (x[counts], y[counts])
            placements[key] = Placement(model.seed, model.keep_rows, rows.groups).of_rows(counts)
        return samples, placements

    def _fit_svgps(self, dnn: MultiViewDNN, svgps: dict[str, SVGP], method: str) -> History:
        layers = self.model.stacks.layers
        solved = {key: svgp for key, svgp in svgps.items() if method == "closed_form" and is_solvable(layers[key])}
        rest = {key: svgp for key, svgp in svgps.items() if key not in solved}
        bound = fit_in_closed_form(dnn, solved, self.source) if solved else 0.0
        if not rest:
            return self.runner.record("svgp", {"loss": [-bound / training_rows(self.source)]}, svgp_parameters(svgps))
        schedule = self.schedule
        group = SVGPGroup(dnn, rest)
        return self.runner.fit(
            "svgp", group, self.source, schedule.batch_size, schedule.svgp_epochs, schedule.svgp_learning_rate
        )
