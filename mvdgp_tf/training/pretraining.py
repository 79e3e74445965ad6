"""DNN-guided pre-training: a DNN, then an SVGP per layer, then the copy."""

from dataclasses import dataclass
from os import PathLike

import numpy as np
from gpflow.models import SVGP
from numpy.typing import ArrayLike
from scipy import stats

from mvdgp_tf.data.sources import Rows, Source, training_rows
from mvdgp_tf.data.views import Views
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.engine.strategies import synchronise
from mvdgp_tf.models import start
from mvdgp_tf.models.dnn import MultiViewDNN, Regularisation
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.models.plan import Schedule, Shape, default_schedule
from mvdgp_tf.training import svgps as stage_two
from mvdgp_tf.training.holdout import hold_out
from mvdgp_tf.training.noisy_targets import are_clean, trainable_noise
from mvdgp_tf.training.stages import History, StageRunner
from mvdgp_tf.training.twins import copy_into

METHODS = ("closed_form", "adam")


class Pretraining(dict[str, History]):
    """The histories of the stages "dnn" and "svgp". The fitted DNN and the SVGPs, by layer, come with it."""

    dnn: MultiViewDNN
    svgps: dict[str, SVGP]
    data: dict[str, tuple[np.ndarray, np.ndarray]]
    """For each SVGP, a sample of the inputs and targets that it was fitted to, as its `elbo` takes them."""
    noise_share: float = 0.0
    """The share of y's variance that the DNN missed on rows it had not seen, by the median; 0 if none were held out."""


def pretrain(
    model: MvDGP,
    views: Views,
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

    :param method: how the SVGPs are fitted. "closed_form" searches the kernel's parameters and solves for q(u) in one
        pass; "adam" is the paper's minibatch training, which layers that can't be fused always get.
    :param dnn_epochs: of stage 1. `svgp_epochs` are those of stage 2, if it is by Adam.
    :param hidden_units: of each block, and `dropout` its rate on them.
    :param log_dir: a folder for TensorBoard; `checkpoint_dir` is one from which a broken run resumes.

    Options that are left out follow from the data's shape.
    """
    source = model.source(views, y, sample_weight, num_data=model.given_num_data).map(model.check_rows)
    choices = {"dnn_epochs": dnn_epochs, "svgp_epochs": svgp_epochs, "hidden_units": hidden_units, "dropout": dropout}
    schedule = default_schedule(shape_of(model, training_rows(source)), batch_size=batch_size, **choices)
    source = source.rebatched(schedule.batch_size)
    runner = StageRunner(model, source, (schedule, method), verbose, log_dir, checkpoint_dir)
    return Pretrainer(model, source, schedule, runner).run(method)


def shape_of(model: MvDGP, rows: int) -> Shape:
    return Shape.of(rows, model.scalers, model.likelihood, model.head.width)


@dataclass(frozen=True)
class Pretrainer:
    model: MvDGP
    source: Source
    schedule: Schedule
    runner: StageRunner
    validation: Source | None = None

    def run(self, method: str) -> Pretraining:
        if method not in METHODS:
            raise ValueError(f"The pre-training method must be one of {METHODS}, not {method!r}.")
        model, schedule, result = self.model, self.schedule, Pretraining()
        with model.distribute_strategy.scope():
            regularisation = Regularisation(schedule.dropout, schedule.input_dropout, schedule.view_dropout)
            result.dnn = MultiViewDNN(model, schedule.hidden_units, regularisation)
            result["dnn"], result.noise_share = self._fit_dnn(result.dnn)
            # The detail of clean targets lies in the weak inputs, which guidance would switch off.
            guidance = 0.0 if are_clean(result.noise_share, self.source.num_rows) else schedule.guidance
            with start.one_blas_thread():
                result.data = self._sample_activations(result.dnn)
                result.svgps = self._start_svgps(result.dnn, result.data, guidance)
                result["svgp"] = self._fit_svgps(result.dnn, result.svgps, method)
        for key, svgp in result.svgps.items():
            copy_into(model.layout.layers[key], svgp)
        synchronise(model)
        return result

    def _fit_dnn(self, dnn: MultiViewDNN) -> tuple[History, float]:
        source, schedule, held = self.source, self.schedule, None
        if schedule.dnn_holdout and isinstance(source, Rows):
            source, held = hold_out(source, round(schedule.dnn_holdout * source.num_rows), dnn.seed, stratify=False)
        training = (source, schedule.batch_size, schedule.dnn_epochs, schedule.dnn_learning_rate)
        history = self.runner.fit("dnn", dnn, *training, validation=held or self.validation, stop_early=bool(held))

        if (noise := trainable_noise(self.model)) is None:
            return history, 0.0
        rows = held or source.sample(source.chunk_size, dnn.seed)
        squares = np.square((dnn.predict(rows) - rows.y) / dnn.head.targets.scale.numpy())
        noise.assign(np.maximum(np.mean(squares, axis=0 if noise.shape.rank else None), 1e-3))
        # A row on the wrong side of a jump is not noise, and the median ignores it.
        return history, float(np.median(squares) / stats.chi2.median(1)) if held else 0.0

    def _sample_activations(self, dnn: MultiViewDNN) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        model = self.model
        most_points = max(layer.q_mu.shape[0] for layer in model.gp_layers)
        size = start.sample_size(sum(scaler.width for scaler in model.scalers), most_points)
        shard = Shard.whole(self.source.sample(size, model.seed).dense().views, has_gaps=True)
        model.gaps.remember(dnn.activations(shard)[1])
        data = {key: [part.numpy() for part in parts] for key, parts in stage_two.layer_data(dnn, shard).items()}
        return {key: (x[kept], y[kept]) if kept.any() else (x, y) for key, (x, y, kept) in data.items()}

    def _start_svgps(
        self, dnn: MultiViewDNN, data: dict[str, tuple[np.ndarray, np.ndarray]], guidance: float
    ) -> dict[str, SVGP]:
        layout, svgps = self.model.layout, {}
        for key, layer in layout.distinct_layers().items():
            floor = self.schedule.output_noise if key == layout.shared_keys[-1] else self.schedule.hidden_noise
            svgps[key] = stage_two.start_svgp(layer, dnn.blocks[key], *data[key], floor, guidance, dnn.seed)
        return svgps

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
