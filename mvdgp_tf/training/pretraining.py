"""DNN-guided pre-training: a DNN, then an SVGP per layer, then the copy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gpflow.models import SVGP
from scipy import stats

from mvdgp_tf.data.sources import Rows, Source, training_rows
from mvdgp_tf.data.views import Views
from mvdgp_tf.layers.gp_layer import can_fuse
from mvdgp_tf.models import start
from mvdgp_tf.models.defaults import Shape
from mvdgp_tf.models.dnn import MultiViewDNN, Regularisation
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.training import svgps as stage_two
from mvdgp_tf.training.monitor import History, Monitor
from mvdgp_tf.training.noise import are_clean
from mvdgp_tf.training.schedule import Schedule, default_schedule
from mvdgp_tf.training.strategies import synchronise

METHODS = ("closed_form", "adam")


class Pretraining(dict[str, History]):
    """The histories of the stages "dnn" and "svgp". The fitted DNN and the SVGPs, by layer, come with it."""

    dnn: MultiViewDNN
    svgps: dict[str, SVGP]
    noise_share: float = 0.0
    """The share of y's variance that the DNN missed on rows it had not seen, by the median; 0 if none were held out."""


def pretrain(
    model: MvDGP,
    views: Views,
    y: Any = None,
    *,
    method: str = "closed_form",
    sample_weight: Any = None,
    batch_size: int | None = None,
    dnn_epochs: int | None = None,
    svgp_epochs: int | None = None,
    hidden_units: int | None = None,
    dropout: float | None = None,
    verbose: bool = False,
    log_dir: Any = None,
    checkpoint_dir: Any = None,
) -> Pretraining:
    """Set the model's layers from a DNN of the same shape. Follow it with `model.fit`.

    :param method: how the SVGPs are fitted. "closed_form" searches the kernel's parameters and solves for q(u) in one
        pass; "adam" is the paper's minibatch training, which layers that can't be fused always get.

    Options that are left out follow from the data's shape.
    """
    source = model.source(views, y, sample_weight, num_data=model.given_num_data).map(model.check_rows)
    choices = {"dnn_epochs": dnn_epochs, "svgp_epochs": svgp_epochs, "hidden_units": hidden_units, "dropout": dropout}
    schedule = default_schedule(shape_of(model, training_rows(source)), batch_size=batch_size, **choices)
    source = source.rebatched(schedule.batch_size)
    monitor = Monitor(model, source, (schedule, method), verbose, log_dir, checkpoint_dir)
    return Pretrainer(model, source, schedule, monitor).run(method)


def shape_of(model: MvDGP, rows: int) -> Shape:
    return Shape.of(rows, model.scalers, model.likelihood, model.head.width)


@dataclass(frozen=True)
class Pretrainer:
    model: MvDGP
    source: Source
    schedule: Schedule
    monitor: Monitor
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
                result.svgps = self._start_svgps(result.dnn, guidance)
                result["svgp"] = self._fit_svgps(result.dnn, result.svgps, method)
        for key, svgp in result.svgps.items():
            stage_two.copy_svgp(svgp, model.layout.layers[key])
        synchronise(model)
        return result

    def _fit_dnn(self, dnn: MultiViewDNN) -> tuple[History, float]:
        source, schedule, held = self.source, self.schedule, None
        if schedule.dnn_holdout and isinstance(source, Rows):
            order = np.random.default_rng(dnn.seed).permutation(source.num_rows)
            held, source = map(source.take, np.split(order, [round(schedule.dnn_holdout * source.num_rows)]))
        training = (source, schedule.batch_size, schedule.dnn_epochs, schedule.dnn_learning_rate)
        history = self.monitor.fit("dnn", dnn, *training, validation=held or self.validation, stop_early=bool(held))

        if (noise := dnn.trainable_noise) is None:
            return history, 0.0
        rows = held or source.sample(source.chunk_size, dnn.seed)
        squares = np.square((dnn.predict(rows) - rows.y) / dnn.target_scaler.scale.numpy())
        noise.assign(np.maximum(np.mean(squares, axis=0 if noise.shape.rank else None), 1e-3))
        # A row on the wrong side of a jump is not noise, and the median ignores it.
        return history, float(np.median(squares) / stats.chi2.median(1)) if held else 0.0

    def _start_svgps(self, dnn: MultiViewDNN, guidance: float) -> dict[str, SVGP]:
        model, layers = self.model, self.model.layout.distinct_layers()
        most_points = max(layer.q_mu.shape[0] for layer in layers.values())
        size = start.sample_size(sum(scaler.width for scaler in model.scalers), most_points)
        batch = self.source.sample(size, model.seed).dense()
        data = stage_two.layer_data(dnn, batch.views, batch.complete)
        model.concatenate.remember(data[model.layout.shared_keys[0]][0])

        svgps = {}
        for key, layer in layers.items():
            x, y, counted = (part.numpy() for part in data[key])
            x, y = (part[counted if counted.any() else slice(None)].astype(float) for part in (x, y))
            floor = self.schedule.output_noise if key == model.layout.shared_keys[-1] else self.schedule.hidden_noise
            svgps[key] = stage_two.make_svgp(layer, dnn.blocks[key], x, y, floor, guidance, model.seed)
        return svgps

    def _fit_svgps(self, dnn: MultiViewDNN, svgps: dict[str, SVGP], method: str) -> History:
        layers, schedule = self.model.layout.layers, self.schedule
        solved = {key: svgp for key, svgp in svgps.items() if method == "closed_form" and can_fuse(layers[key])}
        history: History = {}
        if solved:
            bound = stage_two.fit_in_closed_form(dnn, solved, self.source)
            history = {"loss": [-bound / training_rows(self.source)]}
        if len(solved) == len(svgps):
            return self.monitor.record("svgp", history, stage_two.named_parameters(svgps))
        group = stage_two.SVGPGroup(dnn, {key: svgp for key, svgp in svgps.items() if key not in solved})
        return self.monitor.fit(
            "svgp", group, self.source, schedule.batch_size, schedule.svgp_epochs, schedule.svgp_learning_rate
        )
