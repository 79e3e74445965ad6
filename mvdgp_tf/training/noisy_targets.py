"""The fit of a regression on few rows, adapted to how noisy they are."""

import math
import warnings
from dataclasses import replace

import gpflow
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from mvdgp_tf.data.sources import Source
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.models.plan import Schedule

_CLEAN, _QUIET, _NOISY = 0.005, 0.1, 0.3  # shares of y's variance
_SHALLOW_ROWS = 200
_LONG_STEPS = 3000


def for_noisy_targets(schedule: Schedule, dnn_noise: float, model: MvDGP, source: Source) -> Schedule:
    """Shorten fine-tuning and temper it less, by the share of y's variance that the DNN missed on unseen rows."""
    scarcity = min(2 - source.num_rows / 1000, 1)
    if dnn_noise <= _QUIET or scarcity <= 0:
        return schedule
    # On a few dozen rows the DNN sometimes just fails, so a shallow GP gets an equal vote.
    few_columns = sum(scaler.width for scaler in model.scalers) <= min(source.num_rows, _SHALLOW_ROWS) / 8
    noise = math.sqrt(dnn_noise * _shallow_noise(model, source)) if few_columns else dnn_noise
    caution = scarcity * float(np.clip((noise - _QUIET) / (_NOISY - _QUIET), 0, 1))
    epochs, kl_weight = math.ceil(schedule.epochs * (1 - 0.95 * caution)), schedule.kl_weight
    margin = (1 - caution) * schedule.noise_margin
    return replace(schedule, epochs=epochs, kl_weight=kl_weight + caution * (1 - kl_weight), noise_margin=margin)


def are_clean(dnn_noise: float, rows: int) -> bool:
    """Fewer rows can't show that the noise is small, and more already get a long schedule."""
    return 0 < dnn_noise < _CLEAN and 400 <= rows < 2000


def for_clean_targets(schedule: Schedule, dnn_noise: float, rows: int) -> Schedule:
    """Lengthen fine-tuning and temper it more where the DNN missed next to nothing, since what is left is detail."""
    if not are_clean(dnn_noise, rows):
        return schedule
    return replace(
        schedule,
        epochs=round(schedule.epochs * _LONG_STEPS / (1000 + rows / 2)),
        learning_rate=5 / 3 * schedule.learning_rate,
        kl_weight=0.6 * schedule.kl_weight,
        noise_margin=schedule.noise_margin + 0.15,
    )


def trainable_noise(model: MvDGP) -> gpflow.Parameter | None:
    """A Gaussian likelihood's variance, unless it is held fixed."""
    noise = model.likelihood.variance if type(model.likelihood) is gpflow.likelihoods.Gaussian else None
    return noise if noise is not None and noise.trainable else None


def add_noise_margin(model: MvDGP, margin: float) -> None:
    """Means and lengthscales are point estimates, so the training rows' residuals understate the noise."""
    if margin and (noise := trainable_noise(model)) is not None:
        noise.assign((1 + margin) * noise.numpy())


def _shallow_noise(model: MvDGP, source: Source) -> float:
    batch = source.sample(_SHALLOW_ROWS, model.seed).dense()
    x = np.hstack([scaler.call(view) for scaler, view in zip(model.scalers, batch.views, strict=True)])
    kernel = ConstantKernel() * RBF(np.full(x.shape[1], x.shape[1] ** 0.5)) + WhiteKernel(0.1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an irrelevant column's lengthscale reaches its bound
        return GaussianProcessRegressor(kernel, normalize_y=True).fit(x, batch.y).kernel_.k2.noise_level
