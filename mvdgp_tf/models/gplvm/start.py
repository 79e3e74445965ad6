"""Where training starts: q(x) from probabilistic PCA or t-SNE, and each layer's q(u) from a regression on those.

Probabilistic PCA is by Tipping and Bishop (1999), and t-SNE by van der Maaten and Hinton (2008).
"""

import numpy as np
import tensorflow as tf
from sklearn.manifold import TSNE
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import scale
from sklearn.utils.extmath import randomized_svd

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.summary import ColumnSummary, summarise
from mvdgp_tf.inference.collapsed import Statistics, assign_best_q
from mvdgp_tf.layers.features import basis_of
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.models.gplvm.decoder import Decoder
from mvdgp_tf.models.gplvm.model import LatentModel
from mvdgp_tf.models.gplvm.queries import Inferred

_SAMPLE_ROWS = 2000
_REFILLS = 5
_HIDDEN_NOISE = 0.01
_NARROWEST_COLUMN = 1 / 3
_JITTER = 0.01  # the spread of the noise that parts equal points; a dimension at exactly 0 would sit on a saddle
_LEAST_VARIANCE = 1e-6  # keeps the lengthscale of a constant input finite
_TSNE_DIMENSIONS = 2  # with more, PCA has room to keep groups apart
_FEWEST_TSNE_ROWS = 100
_TSNE_VARIANCE = 0.01  # of each q(x)
_TSNE_START_SCALE = 1e-4  # t-SNE expects its points to start close together


def initialise(model: LatentModel, rows: Rows) -> None:
    """Set the scaling, every q(x) and the decoders of a new model from its training rows.

    Of the starts for q(x), it takes the one from which the decoders fit the rows best.

    :param model: A new model, which is changed in place.
    :param rows: Its training rows.
    """
    generator = np.random.RandomState(model.seed % 2**32)
    for decoder, summary in zip(model.decoders, summarise(rows).views, strict=True):
        decoder.centre.assign(summary.mean)
        decoder.scale.assign(_column_scales(summary))

    def standardised(part: Rows) -> list[np.ndarray]:
        return [view.numpy() for view in model.standardise(part.dense().views)]

    chosen = generator.permutation(rows.num_rows)[:_SAMPLE_ROWS]
    sample = standardised(rows.take(chosen))
    components = _ProbabilisticPCA(_side_by_side(sample), model.design.n_components, generator)
    starts: list[_ProbabilisticPCA | _TSNEEmbedding] = [components]
    if model.design.n_components <= _TSNE_DIMENSIONS and len(chosen) >= _FEWEST_TSNE_ROWS:
        starts.append(_TSNEEmbedding(_side_by_side(sample), components, generator))

    def begin_at(start: _ProbabilisticPCA | _TSNEEmbedding) -> float:
        chunks = [start.posterior(_side_by_side(standardised(part))) for part in rows.parts(rows.chunk_size)]
        mean = np.concatenate(chunks)
        mean += _JITTER * generator.standard_normal(mean.shape)
        model.latents.values.assign(np.hstack([mean, np.broadcast_to(np.log(start.variance), mean.shape)]))
        views = zip(model.decoders, sample, strict=True)
        return sum(_start_decoder(part, mean[chosen], y, rows.num_rows / len(chosen), generator) for part, y in views)

    best = min(starts, key=begin_at)
    if best is not starts[-1]:
        begin_at(best)


def carry_over(model: LatentModel, earlier: LatentModel, latents: Inferred) -> None:
    """Start a new model where an earlier one ended.

    :param model: The new model, which is changed in place.
    :param earlier: The model whose scaling and decoders it gets.
    :param latents: The q(x) that the earlier model inferred for the new one's rows.
    """
    variables = model.named_variables()
    for name, variable in earlier.named_variables().items():
        if not name.startswith(("latents/", "natural_gradient/")):
            variables[name].assign(variable.numpy())
    model.latents.values.assign(np.hstack([latents.mean, np.log(latents.variance)]))


def _column_scales(summary: ColumnSummary) -> np.ndarray:
    """Divisors that give a view a mean variance of 1.

    Columns keep their relative spread, as in PCA, but none is left so narrow that it would pass for noise.
    """
    varying = summary.std > 0
    if not varying.any():
        return np.ones_like(summary.std)
    spread = np.maximum(summary.std / summary.std.max(), _NARROWEST_COLUMN)
    spread /= np.sqrt(np.mean(spread[varying] ** 2))
    return np.where(varying, summary.std / spread, summary.std[varying].min())


def _first_noise(columns: int) -> float:
    """Few columns do best if their weak components start as noise. Many need those components for novel rows."""
    return float(np.clip(12 / columns, 0.2, 1.0))


def _first_lengthscales(x: np.ndarray) -> np.ndarray:
    """Weak inputs start less relevant. Inducing points can't cover a wide space, so that starts close to linear."""
    width = x.shape[1]
    spread = x.var(0) + _LEAST_VARIANCE
    return np.sqrt(width) * np.clip(width / 30, 1 / 3, 1.0) * spread.max() / spread


def _side_by_side(views: list[np.ndarray]) -> np.ndarray:
    """One matrix with a mean square of about 1, in which every view has the same total variance."""
    mean_width = np.mean([view.shape[1] for view in views])
    return np.hstack([view * np.sqrt(mean_width / view.shape[1]) for view in views])


class _ProbabilisticPCA:
    """Probabilistic PCA of centred rows with gaps, which are filled from the components again and again."""

    def __init__(self, y: np.ndarray, count: int, generator: np.random.RandomState) -> None:
        gaps = np.isnan(y)
        filled = np.nan_to_num(y)
        for _ in range(_REFILLS if gaps.any() else 1):
            left, singular, axes = randomized_svd(filled, min(count, *y.shape), random_state=generator)
            filled = np.where(gaps, (left * singular) @ axes, y)
        self.axes = np.pad(axes, [(0, count - len(axes)), (0, 0)])  # [Q, D]
        self.spectrum = np.pad(singular**2 / len(y), (0, count - len(axes)))  # [Q]
        self.noise = _first_noise(y.shape[1])
        self.variance = self.noise / (self.spectrum + self.noise)

    def filled(self, y: np.ndarray) -> np.ndarray:
        gaps = np.isnan(y)
        filled = np.nan_to_num(y)
        for _ in range(_REFILLS if gaps.any() else 0):
            filled = np.where(gaps, filled @ self.axes.T @ self.axes, y)
        return filled

    def posterior(self, y: np.ndarray) -> np.ndarray:
        """The latent means, [N, Q]."""
        return self.filled(y) @ self.axes.T / np.sqrt(self.spectrum + self.noise)


class _TSNEEmbedding:
    """The rows' places by t-SNE. PCA lays groups on top of each other in a plane, and training seldom parts them."""

    def __init__(self, y: np.ndarray, components: _ProbabilisticPCA, generator: np.random.RandomState) -> None:
        self.components = components
        count = len(components.variance)
        filled = components.filled(y)
        start = _TSNE_START_SCALE * (components.posterior(y) + _JITTER * generator.standard_normal((len(y), count)))
        places = TSNE(count, init=start, max_iter=500, random_state=generator).fit_transform(filled)
        self.nearest = KNeighborsRegressor(1).fit(filled, scale(places.astype(float)))
        self.variance = np.full(count, _TSNE_VARIANCE)

    def posterior(self, y: np.ndarray) -> np.ndarray:
        return self.nearest.predict(self.components.filled(y))


def _start_decoder(
    decoder: Decoder, x: np.ndarray, y: np.ndarray, weight: float, generator: np.random.RandomState
) -> float:
    """Fit a decoder to the latents x, and return its mean squared error. Hidden layers give principal components."""
    present = ~np.isnan(y).all(1)
    if present.any():
        x = x[present]
        y = y[present]
    plane = x @ np.linalg.lstsq(x, np.nan_to_num(y), rcond=None)[0]
    *hidden, output = decoder.gp_layers
    for layer in hidden:
        targets = _ProbabilisticPCA(y, layer.num_latent_gps, generator).posterior(y)
        targets = targets + _JITTER * generator.standard_normal(targets.shape)
        x = _regress(layer, x, targets, _HIDDEN_NOISE / weight, generator)
    noise = _first_noise(y.shape[1])
    fit = _regress(output, x, y, noise / weight, generator)
    decoder.excess_noise.assign(noise)
    # Training lengthens the first, short lengthscales wherever a plane fits better.
    return min(float(np.mean(np.nan_to_num(y - guess) ** 2)) for guess in (fit, plane))


def _regress(
    layer: FusedGPLayer, x: np.ndarray, y: np.ndarray, noise: float, generator: np.random.RandomState
) -> np.ndarray:
    """Place a layer's inducing points among x, set q(u) to its optimum for the targets y, and return the fit."""
    size, width = layer.Z.shape
    layer.Z.assign(np.resize(x, (size, width)) + _JITTER * generator.standard_normal((size, width)))
    layer.base_kernel.lengthscales.assign(_first_lengthscales(x))
    basis = basis_of(layer.base_kernel, layer.inducing_variable.inducing_variable, layer.jitter)
    A = basis.features(tf.constant(x))[0].numpy()  # [N, M]
    assign_best_q(layer, Statistics.of(A, np.nan_to_num(y)), noise)
    return A @ layer.q_mu.numpy()
