"""This package, called as its users call it."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

from experiments.speed.problems import Problem
from mvdgp_tf import MvDGP


class Contender:
    steps = 200

    def __init__(self, problem: Problem, views: list[np.ndarray], y: np.ndarray, **choices: Any) -> None:
        self.problem = problem
        self.views = views
        self.y = y
        names = ("view_layers", "shared_layers", "num_inducing", "prediction_samples")
        options = {name: getattr(problem, name) for name in names} | choices
        self.model = MvDGP.from_data(views, y, mean_function="zero", kernel="rbf", num_samples=1, **options)
        self.model.compile("adam")

    def train(self, steps: int) -> None:
        self.model.fit(self.views, self.y, batch_size=self.problem.batch_size, steps_per_epoch=steps, verbose=0)

    def predict(self, views: list[np.ndarray]) -> np.ndarray:
        return self.model.predict(views)

    def server(self, views: list[np.ndarray]) -> Callable[[], Any]:
        with tempfile.TemporaryDirectory() as folder:
            self.model.export(f"{folder}/model.onnx")
            session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
        inputs = {f"view{index}": view for index, view in enumerate(views)}
        return lambda: session.run(["probabilities"], inputs)
