"""A Keras model's part of a file, and its export. Keras's own routes drop GPflow's parameters."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.engine.strategies import is_chief
from mvdgp_tf.keras import keras, place_in_optimizer
from mvdgp_tf.persistence import archive, compiled
from mvdgp_tf.persistence.export import export_function
from mvdgp_tf.persistence.signature import is_onnx

if TYPE_CHECKING:
    from mvdgp_tf.models.mvdgp import MvDGP


def stored_variables(model: ViewModel, include_optimizer: bool = True) -> dict[str, tf.Variable]:
    """`model.named_variables()`, and the optimiser's state under names such as "optimizer/m/words/layer_0/Z"."""
    named = model.named_variables()
    if not include_optimizer or model.optimizer is None:
        return named
    optimizer, (iterations, *slots) = model.optimizer, model.trainer().build_optimizer()
    owners = {id(variable): name for name, variable in reversed(named.items())}
    trained = {owners.get(id(part), part.name): part for part in model.trainer().optimised_variables()}
    names: dict[int, str] = {}
    by_kind: dict[str, list[tf.Variable]] = defaultdict(list)
    for slot in slots:  # named like "m/Variable:0"
        by_kind[slot.name.partition("/")[0]].append(slot)
    for name, variable in trained.items():
        if isinstance(optimizer, keras.optimizers.legacy.Optimizer):
            owned = {kind: optimizer.get_slot(variable, kind) for kind in optimizer.get_slot_names()}
        else:
            place = place_in_optimizer(optimizer, variable)
            owned = {kind: group[place] for kind, group in by_kind.items() if len(group) >= len(trained)}
        names |= {id(slot): f"optimizer/{kind}/{name}" for kind, slot in owned.items()}
    state = {names.get(id(slot), f"optimizer/other/{index}"): slot for index, slot in enumerate(slots)}
    return named | {"optimizer/iterations": iterations} | state


def stored_arrays(model: ViewModel, include_optimizer: bool = True) -> archive.Arrays:
    return {name: variable.numpy() for name, variable in stored_variables(model, include_optimizer).items()}


def describe_compile(model: ViewModel) -> dict[str, Any] | None:
    """What `compile` was given, as JSON."""
    if model.optimizer is None:
        return None
    return {
        "optimizer": compiled.describe_optimizer(model.optimizer),
        "metrics": compiled.describe_metrics(model.runtime.metrics.plain),
        "weighted_metrics": compiled.describe_metrics(model.runtime.metrics.weighted),
        "execution": model.runtime.choices,
    }


def restore(model: ViewModel, settings: Mapping[str, Any] | None, arrays: archive.Arrays) -> None:
    """Compile a new model as `describe_compile` said, and give it the stored values."""
    if settings:
        plain, weighted = (compiled.build_metrics(settings.get(key, ())) for key in ("metrics", "weighted_metrics"))
        execution = {name: settings.get("execution", {}).get(name) for name in ("jit_compile", "steps_per_execution")}
        optimizer = compiled.build_optimizer(settings["optimizer"])
        model.compile(optimizer, metrics=plain, weighted_metrics=weighted, **execution)
    archive.restore(stored_variables(model), arrays)


def on_chief(model: ViewModel, write: Callable[[Any], None]) -> None:
    """Call `write` with the model, on a job's chief only."""
    if is_chief(model.distribute_strategy):
        # Saving a worker's distributed variables would wait for the other workers, so a local copy is saved.
        is_worker = isinstance(model.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy)
        write(model.from_archive(*model.to_archive(include_optimizer=False)) if is_worker else model)


def export_predictions(
    model: "MvDGP", path: str | PathLike[str], classes: Sequence[object] | None, notes: Mapping[str, Any]
) -> None:
    """Write an export from raw views to the head's outputs."""
    posterior, meaning = model.posterior(for_export=True), {"classes": None} | model.head.description(classes)

    def serve(views: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        # As constants of the graph, not arguments of each call, so that what depends on them alone is folded.
        constants = tf.nest.map_structure(
            lambda x: tf.constant(x.numpy()) if isinstance(x, tf.Tensor) else x, posterior
        )

        def branch(has_gaps: bool) -> Callable[[], dict[str, tf.Tensor]]:
            return lambda: model.head.outputs(model.latent(constants, Shard.whole(views, has_gaps=has_gaps)))

        if is_onnx(path):  # whose converter loses the shapes inside a branch
            outputs = branch(True)()
        else:
            has_gaps = tf.math.is_nan(tf.add_n([tf.reduce_sum(view) for view in views]))
            outputs = tf.cond(has_gaps, branch(True), branch(False))
        if meaning.get("outcome") == "classes":
            outputs["label"] = tf.gather(tf.constant(np.asarray(meaning["classes"])), outputs["label"])
        return outputs

    export_function(path, serve, model.schemas, **meaning | {"rows_per_call": model.prediction_rows} | dict(notes))
