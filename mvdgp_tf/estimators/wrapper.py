"""What every estimator shares: it wraps a Keras model, which may be distributed, and it can be saved."""

import copy
from collections.abc import Mapping
from os import PathLike
from typing import Any, ClassVar, TypeVar

import numpy as np
import tensorflow as tf
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from mvdgp_tf.engine.strategies import is_chief
from mvdgp_tf.persistence import archive
from mvdgp_tf.persistence.codec import decode_all, encode_all

Wrapper = TypeVar("Wrapper", bound="ModelWrapper")


class ModelWrapper(BaseEstimator):
    """A subclass has the parameters `strategy`, `checkpoint_dir` and `random_state`, and after `fit` a `model_`."""

    _model_class: ClassVar[Any]
    _fitted_attributes: ClassVar[tuple[str, ...]] = ("history_", "n_features_in_", "feature_names_in_")

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted estimator as one file, for `mvdgp_tf.load`. A failure leaves an earlier file whole.

        :param path: A name that ends in `.keras`.
        """
        check_is_fitted(self)
        if is_chief(self.model_.distribute_strategy):
            archive.save(self, path)

    def _stored_params(self) -> dict[str, Any]:
        seed = self.model_.seed if isinstance(self.random_state, np.random.RandomState) else self.random_state
        return {**self.get_params(deep=False), "strategy": None, "random_state": seed}

    def to_archive(self) -> tuple[dict[str, Any], archive.Arrays]:
        """Describe the fitted estimator for a file.

        :return: The settings and the arrays that `save` writes.
        """
        fitted = {name: vars(self)[name] for name in self._fitted_attributes if name in vars(self)}
        model, arrays = self.model_.to_archive()
        return {"params": encode_all(self._stored_params()), "fitted": encode_all(fitted), "model": model}, arrays

    @classmethod
    def from_archive(cls: type[Wrapper], config: Mapping[str, Any], arrays: archive.Arrays) -> Wrapper:
        """Rebuild a fitted estimator from a file.

        :param config: The settings that `to_archive` gave.
        :param arrays: Its arrays.
        :return: The estimator.
        """
        estimator = cls(**decode_all(config["params"]))
        fitted = cls._up_to_date(decode_all(config["fitted"]))
        estimator.__dict__.update({name: fitted[name] for name in cls._fitted_attributes if name in fitted})
        estimator.model_ = cls._model_class.from_archive(config["model"], arrays)
        return estimator

    @classmethod
    def _up_to_date(cls, attributes: Mapping[str, Any]) -> Mapping[str, Any]:
        """The fitted attributes that an older format stored, as they are today."""
        return attributes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        return tags

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer) and self.random_state >= 0:
            return int(self.random_state)
        if self.random_state is None and (self.checkpoint_dir is not None or self.strategy is not None):
            return 0  # a resumed fit, and every worker, must draw the same numbers
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | ({"strategy": None} if isinstance(self.strategy, tf.distribute.Strategy) else {})

    def __sklearn_clone__(self: Wrapper) -> Wrapper:
        # A strategy stands for the devices, and a copy of it is not the same strategy.
        without_strategy = copy.copy(self).set_params(strategy=None)
        cloned = BaseEstimator.__sklearn_clone__(without_strategy)
        return cloned.set_params(strategy=self.strategy)
