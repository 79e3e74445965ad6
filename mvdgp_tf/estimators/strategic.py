"""What a scikit-learn estimator needs in order to take a `tf.distribute` strategy and a checkpoint folder."""

from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state


class StrategicEstimator(BaseEstimator):
    """A subclass has the parameters `strategy`, `checkpoint_dir` and `random_state`."""

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer) and self.random_state >= 0:
            return int(self.random_state)
        if self.random_state is None and (self.checkpoint_dir is not None or self.strategy is not None):
            return 0  # a resumed fit, and every worker, must draw the same numbers
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | ({"strategy": None} if isinstance(self.strategy, tf.distribute.Strategy) else {})

    def __sklearn_clone__(self) -> Any:
        # A strategy stands for the devices, and a copy of it is not the same strategy.
        params = self.get_params(deep=False)
        copied = type(self)(
            **{name: part if name == "strategy" else clone(part, safe=False) for name, part in params.items()}
        )
        for setting in ("_sklearn_output_config", "_metadata_request"):
            if hasattr(self, setting):
                setattr(copied, setting, clone(getattr(self, setting), safe=False))
        return copied
