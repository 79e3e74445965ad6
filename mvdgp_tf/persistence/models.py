"""A Keras model's arrays and compile settings for a file, and the export of its predictions."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from os import PathLike
from typing import Any, TypeVar

import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.engine.strategies import is_chief
from mvdgp_tf.keras import keras
from mvdgp_tf.layers.adjustments import ViewAlignment
from mvdgp_tf.layers.screen import IN_TENSORFLOW, ViewScreen
from mvdgp_tf.persistence import archive, compiled
from mvdgp_tf.persistence.export import export_function
from mvdgp_tf.persistence.signature import is_onnx
from mvdgp_tf.private import place_in_optimizer

AnyModel = TypeVar("AnyModel", bound=ViewModel)


def stored_variables(model: ViewModel, include_optimizer: bool = True) -> dict[str, tf.Variable]:
    """List what a file holds of a model.

    :param model: that has `named_variables`.
    :param include_optimizer: also list the optimiser's state, under names such as "optimizer/m/words/layer_0/Z".
    :return: the variables by name.
    """
    named = model.named_variables()
    if not include_optimizer or model.optimizer is None:
        return named
    iterations, *slots = model.trainer().build_optimizer()
    owners = {id(variable): name for name, variable in reversed(named.items())}
    trained = {owners.get(id(part), part.name): part for part in model.trainer().optimised_variables()}
    names = _slot_names(model.optimizer, slots, trained)
    state = {names.get(id(slot), f"optimizer/other/{index}"): slot for index, slot in enumerate(slots)}
    return named | {"optimizer/iterations": iterations} | state


def _slot_names(
    optimizer: keras.optimizers.Optimizer, slots: Sequence[tf.Variable], trained: Mapping[str, tf.Variable]
) -> dict[int, str]:
    """By a slot's id, a name that says which variable it belongs to."""
    by_kind: dict[str, list[tf.Variable]] = defaultdict(list)
    for slot in slots:  # named like "m/Variable:0"
        by_kind[slot.name.partition("/")[0]].append(slot)
    names: dict[int, str] = {}
    for name, variable in trained.items():
        if isinstance(optimizer, keras.optimizers.legacy.Optimizer):
            owned = {kind: optimizer.get_slot(variable, kind) for kind in optimizer.get_slot_names()}
        else:
            place = place_in_optimizer(optimizer, variable)
            owned = {kind: group[place] for kind, group in by_kind.items() if len(group) >= len(trained)}
        names |= {id(slot): f"optimizer/{kind}/{name}" for kind, slot in owned.items()}
    return names


def stored_arrays(model: ViewModel, include_optimizer: bool = True) -> archive.Arrays:
    """Read the `stored_variables`.

    :param model: as there.
    :param include_optimizer: as there.
    :return: their values by name.
    """
    return {name: variable.numpy() for name, variable in stored_variables(model, include_optimizer).items()}


def describe_compile(model: ViewModel) -> dict[str, Any] | None:
    """Say what `compile` was given.

    :param model: compiled or not.
    :return: JSON for `restore`; None if it was not compiled.
    """
    if model.optimizer is None:
        return None
    return {
        "optimizer": compiled.describe_optimizer(model.optimizer),
        "metrics": compiled.describe_metrics(model.runtime.metrics.plain),
        "weighted_metrics": compiled.describe_metrics(model.runtime.metrics.weighted),
        "execution": model.runtime.choices,
    }


def restore(model: ViewModel, settings: Mapping[str, Any] | None, arrays: archive.Arrays) -> None:
    """Compile a new model, and give it stored values.

    :param model: of the stored structure.
    :param settings: as `describe_compile` gave them.
    :param arrays: as `stored_arrays` gave them.
    """
    if settings:
        execution = settings.get("execution", {})
        model.compile(
            compiled.build_optimizer(settings["optimizer"]),
            metrics=compiled.build_metrics(settings.get("metrics", ())),
            weighted_metrics=compiled.build_metrics(settings.get("weighted_metrics", ())),
            jit_compile=execution.get("jit_compile"),
            steps_per_execution=execution.get("steps_per_execution"),
        )
    archive.restore(stored_variables(model), arrays)


def on_chief(model: AnyModel, write: Callable[[AnyModel], None]) -> None:
    """Write a model once for a whole job.

    :param model: that has `to_archive` and `from_archive`.
    :param write: is called with it, on the chief only.
    """
    if is_chief(model.distribute_strategy):
        # Saving a worker's distributed variables would wait for the other workers, so a local copy is saved.
        is_worker = isinstance(model.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy)
        write(model.from_archive(*model.to_archive(include_optimizer=False)) if is_worker else model)


def export_predictions(
    model: ViewModel,
    posterior: object,
    screens: Sequence[ViewScreen],
    alignments: Sequence[ViewAlignment | None],
    path: str | PathLike[str],
    names: Sequence[object] | None,
    notes: Mapping[str, Any],
) -> None:
    """Write an export from raw views to the head's outputs.

    :param model: that has a head.
    :param posterior: what its `latent` takes.
    :param screens: by view, which give the output "novelty"; or none.
    :param alignments: by view, which come before the screens; or none.
    :param path: a folder for a SavedModel, or a name that ends in `.onnx`.
    :param names: of the classes, labels or targets.
    :param notes: JSON to add to the description.
    """
    outcome = model.head.outcome(names)

    def serve(views: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        # As constants of the graph, not arguments of each call, so that what depends on them alone is folded.
        constants = tf.nest.map_structure(
            lambda x: tf.constant(x.numpy()) if isinstance(x, tf.Tensor) else x, posterior
        )

        def outputs(has_gaps: bool) -> dict[str, tf.Tensor]:
            f = model.latent(constants, Shard.whole(views, has_gaps=has_gaps))
            aligned = [view if part is None else part(view) for part, view in zip_longest(alignments, views)]
            novelty = {"novelty": _novelty(screens, model.schemas, aligned)} if screens else {}
            return model.head.exported_outputs(f, outcome) | novelty

        if is_onnx(path):  # whose converter loses the shapes inside a branch
            return outputs(has_gaps=True)
        has_gaps = tf.math.is_nan(tf.add_n([tf.reduce_sum(view) for view in views]))
        return tf.cond(has_gaps, lambda: outputs(has_gaps=True), lambda: outputs(has_gaps=False))

    description = outcome.description() | {"rows_per_call": model.prediction_rows} | dict(notes)
    if screens:  # for a reader's warnings; the graph has all that an answer needs
        description["screens"] = [screen.arrays.description() for screen in screens]
    if alignments:  # likewise
        description["alignments"] = [part and [line.tolist() for line in part.arrays] for part in alignments]
    export_function(path, serve, model.schemas, **description)


def _novelty(screens: Sequence[ViewScreen], schemas: Sequence[ViewSchema], views: Sequence[tf.Tensor]) -> tf.Tensor:
    """[N, V]. A missing view gets 1, since JSON has no NaN for a server to send."""
    p_values = []
    for screen, schema, raw in zip(screens, schemas, views, strict=True):
        summary = screen.tensors
        own = summary.p_values(summary.read(schema, raw, IN_TENSORFLOW), IN_TENSORFLOW)
        is_missing = tf.reduce_min(tf.cast(tf.math.is_nan(raw), tf.float64), 1, keepdims=True)
        p_values.append(tf.maximum(own, is_missing))
    return tf.concat(p_values, 1)
