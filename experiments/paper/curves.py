"""Held-out scores against the time that a fit has taken so far."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from experiments.leaderboard.methods import class_scores
from experiments.paper.classification import Views
from mvdgp_tf import MvDGPClassifier
from mvdgp_tf.keras import keras


@dataclass
class Curve:
    """Its clock starts when it is made, and stands still while it scores."""

    y: np.ndarray
    goal: float = np.inf
    """The accuracy, in %, at which the fit may stop."""
    limit: float = np.inf
    """The seconds after which it may."""
    points: list[dict[str, float]] = field(default_factory=list)
    _started: float = field(default_factory=time.perf_counter)

    def is_due(self, steps: int) -> bool:
        """At the start, and then whenever the steps have grown by a fifth."""
        return not self.points or steps >= 1.2 * self.points[-1]["steps"] + 5

    def score(self, steps: int, predict: Callable[[], np.ndarray]) -> None:
        paused = time.perf_counter()
        self.points.append({"steps": steps, "seconds": paused - self._started, **class_scores(self.y, predict())})
        self._started += time.perf_counter() - paused

    @property
    def has_arrived(self) -> bool:
        return bool(self.points) and self.points[-1]["accuracy"] >= self.goal

    @property
    def is_over(self) -> bool:
        return self.has_arrived or time.perf_counter() - self._started > self.limit


class _Follower(keras.callbacks.Callback):
    def __init__(self, curve: Curve, views: Views) -> None:
        super().__init__()
        self.curve = curve
        self.views = views
        self.steps = 0
        self._supports_tf_logs = True

    def _score(self) -> None:
        self.curve.score(self.steps, partial(self.model.predict, self.views))

    def on_train_begin(self, logs: Any = None) -> None:
        self._score()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.steps += 1
        if self.curve.is_due(self.steps) and not self.curve.is_over:
            self._score()
        if self.curve.is_over:
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        if not self.curve.is_over:
            self._score()


def follow_fit(curve: Curve, views: Views, y: np.ndarray, test_views: Views, **options: Any) -> MvDGPClassifier:
    """Only the deep GP is scored, so the first point comes after pre-training."""
    return MvDGPClassifier(**options).fit(views, y, callbacks=[_Follower(curve, test_views)])
