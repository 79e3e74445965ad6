"""Keras's methods for saving a model, in this package's format. Keras's own routes drop GPflow's parameters."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NoReturn

import tensorflow as tf

from mvdgp_tf.engine.strategies import is_chief
from mvdgp_tf.persistence import archive, migrations, models

_OWN_SUFFIXES = (".h5", ".hdf5", ".keras")


class KerasFiles:
    """A part of a `ViewModel` that has `get_config`, `from_config` and `named_variables`. It is the first base."""

    def save(
        self: Any, filepath: str | PathLike[str], overwrite: bool = True, include_optimizer: bool = True, **_: object
    ) -> None:
        """Write one file, for `mvdgp_tf.load`. Only a job's chief writes.

        :param filepath: its name, which should end in `.keras`.
        :param overwrite: whether an existing file may be replaced.
        :param include_optimizer: also store what `compile` was given and the optimiser's state, to train on from.
        """
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and overwrite is False.")
        if is_chief(self.distribute_strategy):
            archive.save(self, filepath, include_optimizer=include_optimizer)

    def save_weights(self: Any, filepath: str | PathLike[str], *args: object, **kwargs: object) -> None:
        """Write the values alone, as in Keras.

        :param filepath: a name such as `x.weights.h5` gets this package's format, which keeps every variable.
            Any other gets TensorFlow's.
        :param args: Keras's.
        :param kwargs: Keras's.
        """
        if not fspath(filepath).endswith(_OWN_SUFFIXES):
            super().save_weights(fspath(filepath), *args, **kwargs)  # type: ignore[misc]
        elif is_chief(self.distribute_strategy):
            archive.write(filepath, archive.WEIGHTS, None, models.stored_arrays(self, include_optimizer=False))

    def load_weights(self: Any, filepath: str | PathLike[str], *args: object, **kwargs: object) -> object:
        """Read the values of a model of the same structure.

        :param filepath: what `save_weights` or `save` was given.
        :param args: Keras's.
        :param kwargs: Keras's.
        :return: as in Keras: TensorFlow's status for its own format, and otherwise None.
        """
        variables = self.named_variables()
        if Path(filepath).is_file():
            archive.restore(variables, archive.read(filepath)[2])
            return None
        status = super().load_weights(fspath(filepath), *args, **kwargs)  # type: ignore[misc]
        checkpoint = tf.train.load_checkpoint(fspath(filepath))
        for key, name in migrations.moved_in_checkpoints().items():
            if checkpoint.has_tensor(key):
                variables[name].assign(checkpoint.get_tensor(key))
        return status

    def to_archive(self: Any, include_optimizer: bool = True) -> tuple[dict[str, Any], archive.Arrays]:
        """Gather what `save` writes.

        :param include_optimizer: as in `save`.
        :return: the settings as JSON, and the arrays by name.
        """
        settings = models.describe_compile(self) if include_optimizer else None
        config = {"model": self.get_config(), "num_data": self.num_data, "compile": settings}
        return config, models.stored_arrays(self, include_optimizer)

    @classmethod
    def from_archive(cls: Any, config: Mapping[str, Any], arrays: archive.Arrays) -> Any:
        """Rebuild a model.

        :param config: as `to_archive` gives it.
        :param arrays: likewise.
        :return: the model.
        """
        model = cls.from_config(config["model"])
        model.num_data = config["num_data"] or model.num_data
        models.restore(model, config["compile"], arrays)
        return model

    def get_build_config(self) -> NoReturn:
        """Refuse Keras's own saving, which asks for this before it opens the file."""
        raise TypeError("Keras's own format would drop the kernels and inducing points. Use `model.save(path)`.")

    def __reduce__(self) -> tuple[object, ...]:
        return archive.loads, (archive.dumps(self),)

    def __deepcopy__(self, memo: dict[int, object]) -> Any:
        return archive.loads(archive.dumps(self))
