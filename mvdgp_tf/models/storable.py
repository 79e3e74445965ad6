"""Saving, loading, copying and exporting a predictive model. Keras's own routes drop GPflow's parameters."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.heads import ClassHead
from mvdgp_tf.models.predictive import PredictiveModel
from mvdgp_tf.models.replicas import is_chief
from mvdgp_tf.persistence import archive, compiled
from mvdgp_tf.persistence.export import export_function

_WEIGHT_FILES = (".h5", ".hdf5", ".keras")


class StorableModel(PredictiveModel):
    """A subclass gives `get_config`, `from_config` and `named_variables`. Only a job's chief writes."""

    def named_variables(self) -> dict[str, tf.Variable]:
        """Every variable, under the name that a file gives it."""
        parts = {f"{scaler.schema.name}/scaler": scaler for scaler in self.scalers}
        parts |= {"concatenate": self.concatenate, "target_scaler": self.target_scaler}
        named = {"step": self.step}
        for prefix, layer in parts.items():
            named |= {f"{prefix}/{key}": part for key, part in vars(layer).items() if isinstance(part, tf.Variable)}
        return named

    def _optimizer_variables(self) -> dict[str, tf.Variable]:
        return {f"optimizer/{index}": variable for index, variable in enumerate(self.build_optimizer())}

    def to_archive(self, include_optimizer: bool = True) -> tuple[dict[str, Any], archive.Arrays]:
        config = {"model": self.get_config(), "num_data": self.num_data, "compile": None}
        variables = self.named_variables()
        if include_optimizer and self.optimizer is not None:
            config["compile"] = {
                "optimizer": compiled.describe_optimizer(self.optimizer),
                "metrics": compiled.describe_metrics(self._runtime.metrics),
                "weighted_metrics": compiled.describe_metrics(self._runtime.weighted_metrics),
            }
            variables |= self._optimizer_variables()
        return config, {name: variable.numpy() for name, variable in variables.items()}

    @classmethod
    def from_archive(cls, config: Mapping[str, Any], arrays: archive.Arrays) -> Any:
        model = cls.from_config(config["model"])
        model.num_data = config["num_data"]
        archive.restore(model.named_variables(), arrays)
        if settings := config["compile"]:
            metrics = {key: compiled.build_metrics(settings[key]) for key in ("metrics", "weighted_metrics")}
            model.compile(compiled.build_optimizer(settings["optimizer"]), **metrics)
            archive.restore(model._optimizer_variables(), arrays)
        return model

    def save(
        self, filepath: str | PathLike[str], overwrite: bool = True, include_optimizer: bool = True, **_: Any
    ) -> None:
        """Write one `.keras` file, for `mvdgp_tf.load`."""
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and overwrite is False.")
        if is_chief(self.distribute_strategy):
            archive.save(self, filepath, include_optimizer=include_optimizer)

    def save_weights(self, filepath: str | PathLike[str], *args: Any, **kwargs: Any) -> None:
        """As in Keras. A name such as `x.weights.h5` gets this package's format, which keeps every variable."""
        if not fspath(filepath).endswith(_WEIGHT_FILES):
            super().save_weights(fspath(filepath), *args, **kwargs)
        elif is_chief(self.distribute_strategy):
            values = {name: variable.numpy() for name, variable in self.named_variables().items()}
            archive.write(filepath, archive.WEIGHTS, None, values)

    def load_weights(self, filepath: str | PathLike[str], *args: Any, **kwargs: Any) -> Any:
        """From `save_weights` or `save`."""
        if not Path(filepath).is_file():
            return super().load_weights(fspath(filepath), *args, **kwargs)
        return archive.restore(self.named_variables(), archive.read(filepath)[2])

    def __reduce__(self) -> tuple[Any, ...]:
        return archive.loads, (archive.dumps(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return archive.loads(archive.dumps(self))

    def export(self, filepath: str | PathLike[str], *, classes: Any = None) -> None:
        """Write a SavedModel that takes raw views. `classes` are the values of its `label`; by default 0 to C - 1."""
        with self.distribute_strategy.scope():
            frozen = self.frozen()
        if not is_chief(self.distribute_strategy):
            return
        if isinstance(self.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy):
            # Saving distributed variables would wait for the other workers.
            return self.from_archive(*self.to_archive(include_optimizer=False)).export(filepath, classes=classes)
        labels = None
        if isinstance(self.head, ClassHead):
            labels = np.asarray(range(self.head.num_classes) if classes is None else list(classes))
            labels = labels if labels.dtype.kind in "biuf" else labels.astype(str)

        def serve(views: list[tf.Tensor]) -> dict[str, tf.Tensor]:
            # As constants of the graph, not arguments of each call, so that what depends on them alone is folded.
            constants = tf.nest.map_structure(lambda part: tf.constant(part.numpy()), frozen)

            def branch(complete: bool) -> Any:
                return lambda: self.head.outputs(self.latent(constants, views, complete)[0], self.target_scaler)

            has_gaps = tf.math.is_nan(tf.add_n([tf.reduce_sum(view) for view in views]))
            outputs = tf.cond(has_gaps, branch(False), branch(True))
            if labels is not None:
                outputs["label"] = tf.gather(tf.constant(labels), outputs["label"])
            return outputs

        return export_function(filepath, serve, self.schemas, classes=None if labels is None else labels.tolist())
