"""DNN-guided pre-training: a DNN, then an SVGP per layer, then the copy."""

from dataclasses import dataclass, field, replace
from os import PathLike

import numpy as np
from gpflow.likelihoods import Gaussian
from gpflow.models import SVGP
from numpy.typing import ArrayLike

from mvdgp_tf.data.sources import Rows, Source, training_rows
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.engine.devices import device_of
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.engine.strategies import synchronise
from mvdgp_tf.heads import ClassHead
from mvdgp_tf.layers.precision import exact_products
from mvdgp_tf.models import start
from mvdgp_tf.models.dnn import MultiViewDNN, Regularisation
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.models.plan import FEWEST_HELD, Schedule, Shape, default_schedule, held_rows
from mvdgp_tf.training import svgps as stage_two
from mvdgp_tf.training.holdout import choose_held, split
from mvdgp_tf.training.stages import History, StageRunner
from mvdgp_tf.training.twins import copy_into

METHODS = ("closed_form", "adam")


class Pretraining(dict[str, History]):
    """The histories of the stages "dnn" and "svgp". The fitted DNN and the SVGPs, by layer, come with it."""

    dnn: MultiViewDNN
    svgps: dict[str, SVGP]
    data: dict[str, tuple[np.ndarray, np.ndarray]]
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
    """Set the model's layers from a DNN of the same shape. Follow it with `model.fit`.

    Stage 1 trains the DNN, which has two dense layers in the place of each GP layer. Stage 2 fits one GPflow SVGP to
    each such block's input and output, and copies it into its layer. The result holds both stages' histories, and
    `dnn`, `svgps` and `data`, so that `svgps[key].elbo(data[key])` and `predict_f` show what was copied.
    Options that are left out follow from the data's shape.

    :param method: how the SVGPs are fitted. "closed_form" searches the kernel's parameters and solves for q(u) in one
        pass; "adam" is the paper's minibatch training, which layers that can't be fused always get.
    :param dnn_epochs: of stage 1. `svgp_epochs` are those of stage 2, if it is by Adam.
    :param hidden_units: of each block, and `dropout` its rate on them.
    :param log_dir: a folder for TensorBoard; `checkpoint_dir` is one from which a broken run resumes.
    """
    if method not in METHODS:
        raise ValueError(f"The pre-training method must be one of {METHODS}, not {method!r}.")
    if model.propagation != "samples":
        raise ValueError(
            "A pooled model was solved for its training rows, and a DNN can't guide it. Fit a new estimator."
        )
    source = model.source(views, y, sample_weight, num_data=model.given_num_data).map(model.check_rows)
    choices = {"dnn_epochs": dnn_epochs, "svgp_epochs": svgp_epochs, "hidden_units": hidden_units, "dropout": dropout}
    schedule = default_schedule(shape_of(model, training_rows(source)), batch_size=batch_size, **choices)
    runner, held = StageRunner(model, source, (schedule, method), verbose, log_dir, checkpoint_dir), None
    source = seen = source.rebatched(schedule.batch_size)
    size = min(source.num_rows // 10, held_rows(source.num_rows))
    if isinstance(source, Rows) and dnn_epochs is None and size >= FEWEST_HELD:
        seen, held = split(source, choose_held(source, size, model.seed, isinstance(model.head, ClassHead)))
    stages = Pretrainer(model, seen, schedule, runner, held, stop_early=True)
    stages.fit_dnn()
    replace(stages, source=source).fit_svgps(method)
    return stages.result


def shape_of(model: MvDGP, rows: int) -> Shape:
    shape = Shape.of(rows, model.scalers, model.likelihood, model.head.width)
    return replace(shape, batch_factor=device_of(model.distribute_strategy).batch_factor)


@dataclass(frozen=True)
class Pretrainer:
    model: MvDGP
    source: Source
    schedule: Schedule
    runner: StageRunner
    validation: Source | None
    stop_early: bool
    """Whether the DNN does, on `validation`."""
    result: Pretraining = field(default_factory=Pretraining)

    def fit_dnn(self) -> None:
        """Stage 1. A Gaussian noise starts at the DNN's error, if possible on rows that it has not seen."""
        model, schedule = self.model, self.schedule
        with model.distribute_strategy.scope():
            regularisation = Regularisation(schedule.dropout, schedule.input_dropout, schedule.view_dropout)
            dnn = self.result.dnn = MultiViewDNN(model, schedule.hidden_units, regularisation)
            training = (self.source, schedule.batch_size, schedule.dnn_epochs, schedule.dnn_learning_rate)
            watched = self.validation if self.stop_early or self.runner.log_dir else None
            self.result["dnn"] = self.runner.fit("dnn", dnn, *training, validation=watched, stop_early=self.stop_early)
        noise = model.likelihood.variance if type(model.likelihood) is Gaussian else None
        if noise is not None and noise.trainable:
            rows = dnn.check_rows((self.validation or self.source).sample(self.source.chunk_size, dnn.seed))
            squares = np.square((dnn.predict(rows) - rows.y) / dnn.head.targets.scale.numpy())
            error = np.ma.masked_invalid(squares).mean(0 if noise.shape.rank else None)  # a target may have gaps
            noise.assign(np.maximum(np.ma.filled(error, 1.0), 1e-3))

    def fit_svgps(self, method: str) -> None:
        """Stage 2, and the copy."""
        result, layout = self.result, self.model.layout
        with self.model.distribute_strategy.scope(), start.one_blas_thread(), exact_products():
            result.data, result.svgps = self._sample_activations(result.dnn), {}
            for key, layer in layout.distinct_layers().items():
                floor = self.schedule.output_noise if key == layout.shared_keys[-1] else self.schedule.hidden_noise
                block = result.dnn.blocks[key]
                result.svgps[key] = stage_two.start_svgp(layer, block, *result.data[key], floor, self.model.seed)
            result["svgp"] = self._fit_svgps(result.dnn, result.svgps, method)
        for key, svgp in result.svgps.items():
            copy_into(layout.layers[key], svgp)
        synchronise(self.model)

    def _sample_activations(self, dnn: MultiViewDNN) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        model = self.model
        most_points = max(layer.q_mu.shape[0] for layer in model.gp_layers)
        size = start.sample_size(sum(scaler.width for scaler in model.scalers), most_points)
        shard = Shard.whole(self.source.sample(size, model.seed).dense().views, has_gaps=True)
        model.gaps.remember(dnn.activations(shard)[1])
        data = {key: [part.numpy() for part in parts] for key, parts in stage_two.layer_data(dnn, shard).items()}
        return {key: (x[kept], y[kept]) if kept.any() else (x, y) for key, (x, y, kept) in data.items()}

    def _fit_svgps(self, dnn: MultiViewDNN, svgps: dict[str, SVGP], method: str) -> History:
        layers, schedule = self.model.layout.layers, self.schedule
        solved = {
            key: svgp for key, svgp in svgps.items() if method == "closed_form" and stage_two.is_solvable(layers[key])
        }
        history: History = {}
        if solved:
            bound = stage_two.fit_in_closed_form(dnn, solved, self.source)
            history = {"loss": [-bound / training_rows(self.source)]}
        if len(solved) == len(svgps):
            return self.runner.record("svgp", history, stage_two.svgp_parameters(svgps))
        group = stage_two.SVGPGroup(dnn, {key: svgp for key, svgp in svgps.items() if key not in solved})
        return self.runner.fit(
            "svgp", group, self.source, schedule.batch_size, schedule.svgp_epochs, schedule.svgp_learning_rate
        )
