"""This package, called as its users call it."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from experiments.speed.problems import Problem
from mvdgp_tf import MvDGP


class Contender:
    steps = 200

    def __init__(self, problem: Problem, views: list[np.ndarray], y: np.ndarray, dtype: str, covariance: str) -> None:
        self.problem, self.views, self.y = problem, views, y
        options = {name: getattr(problem, name) for name in ("view_layers", "shared_layers", "num_inducing")}
        self.model = MvDGP.from_data(
            views,
            y,
            covariance=covariance,
            mean_function="zero",
            kernel="rbf",
            dtype=dtype,
            num_samples=1,
            prediction_samples=problem.prediction_samples,
            **options,
        )
        self.model.compile("adam")

    def train(self, steps: int) -> None:
        self.model.fit(self.views, self.y, batch_size=self.problem.batch_size, steps_per_epoch=steps, verbose=0)

    def predict(self, views: list[np.ndarray]) -> np.ndarray:
        return self.model.predict(views)

    def server(self, views: list[np.ndarray]) -> Callable[[], Any]:
        with tempfile.TemporaryDirectory() as folder:
            self.model.export(folder + "/1")
            self._loaded = tf.saved_model.load(folder + "/1")
        serve = self._loaded.signatures["serving_default"]
        inputs = {f"view{index}": tf.constant(view) for index, view in enumerate(views)}
        return lambda: serve(**inputs)["probabilities"].numpy()
