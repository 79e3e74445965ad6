"""DNN-guided pre-training: a DNN, then an SVGP per layer, then the copy."""

from dataclasses import dataclass
from typing import Any

import gpflow
import numpy as np
from gpflow.models import SVGP

from mvdgp_tf.data.sources import Source, training_rows
from mvdgp_tf.data.views import Views
from mvdgp_tf.layers.gp_layer import can_fuse
from mvdgp_tf.models import start
from mvdgp_tf.models.defaults import Shape
from mvdgp_tf.models.dnn import MultiViewDNN
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.training import svgps as stage_two
from mvdgp_tf.training.monitor import History, Monitor
from mvdgp_tf.training.schedule import Schedule, default_schedule
from mvdgp_tf.training.strategies import synchronise

METHODS = ("closed_form", "adam")


class Pretraining(dict[str, History]):
    """The histories of the stages "dnn" and "svgp". The fitted DNN and the SVGPs, by layer, come with it."""

    dnn: MultiViewDNN
    svgps: dict[str, SVGP]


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
    schedule = default_schedule(shape_of(model, training_rows(source)), batch_size).overridden(
        dnn_epochs=dnn_epochs, svgp_epochs=svgp_epochs, hidden_units=hidden_units, dropout=dropout
    )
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
            result.dnn = MultiViewDNN(
                model, schedule.hidden_units, schedule.dropout, schedule.input_dropout, schedule.weight_decay
            )
            result["dnn"] = self._fit(
                "dnn", result.dnn, schedule.dnn_learning_rate, schedule.dnn_epochs, validation=self.validation
            )
            result.svgps = self._start_svgps(result.dnn)
            result["svgp"] = self._fit_svgps(result.dnn, result.svgps, method)
        for key, svgp in result.svgps.items():
            stage_two.copy_svgp(svgp, model.layout.layers[key])
        synchronise(model)
        return result

    def _fit(self, stage: str, model: Any, learning_rate: float, epochs: int, **options: Any) -> History:
        return self.monitor.fit(stage, model, self.source, self.schedule.batch_size, epochs, learning_rate, **options)

    def _start_svgps(self, dnn: MultiViewDNN) -> dict[str, SVGP]:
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
            floor = self.schedule.output_floor if key == model.layout.shared_keys[-1] else self.schedule.floor
            svgps[key] = stage_two.make_svgp(layer, dnn.blocks[key], x, y, floor, self.schedule.guide, model.seed)

        noise = getattr(model.likelihood, "variance", None)
        if type(model.likelihood) is gpflow.likelihoods.Gaussian and noise is not None and noise.trainable:
            errors = model.target_scaler.standardise(batch.y).numpy() - data[model.layout.shared_keys[-1]][1].numpy()
            noise.assign(np.maximum(np.mean(errors**2, axis=0 if noise.shape.rank else None), 1e-3))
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
        return self._fit("svgp", group, schedule.svgp_learning_rate, schedule.svgp_epochs)
