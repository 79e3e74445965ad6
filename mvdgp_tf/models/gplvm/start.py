"""Where training starts: q(x) from probabilistic PCA or t-SNE, and each layer's q(u) from a regression on those.

Probabilistic PCA is by Tipping and Bishop (1999), and t-SNE by van der Maaten and Hinton (2008).
"""

import numpy as np
import tensorflow as tf
from sklearn.manifold import TSNE
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import scale

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.views import Matrix, as_dense
from mvdgp_tf.inference.collapsed import Statistics, assign_best_q
from mvdgp_tf.layers.features import basis_of
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.models.gplvm.decoder import Decoder
from mvdgp_tf.models.gplvm.given import regress_columns
from mvdgp_tf.models.gplvm.model import LatentModel
from mvdgp_tf.models.gplvm.svd import REFILLS, svd_with_gaps

_SAMPLE_ROWS = 2000
_CELLS_AT_ONCE = 2_000_000
_HIDDEN_VARIANCE = 0.03  # of a new layer's GP, beside the latents' 1
_HIDDEN_SPREAD = 0.3  # of its q(u), as a share of the fitted layer's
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

    :param model: A new model without hidden layers, which is changed in place.
    :param rows: Its training rows. Only the model's `trained_rows` shape the components and the decoders.
    """
    generator = np.random.RandomState(model.seed % 2**32)
    for decoder, view in zip(model.decoders, rows.views, strict=True):
        _set_scaling(decoder, view, model.covariates(rows.y))

    chosen = generator.permutation(model.trained_rows)[:_SAMPLE_ROWS]
    sample = model.standardised(rows.take(chosen))
    weight = len(model.trained_rows) / len(chosen)
    components = _ProbabilisticPCA(_side_by_side(sample), model.design.n_components, generator)
    starts: list[_ProbabilisticPCA | _TSNEEmbedding] = [components]
    if model.design.n_components <= _TSNE_DIMENSIONS and len(chosen) >= _FEWEST_TSNE_ROWS:
        starts.append(_TSNEEmbedding(_side_by_side(sample), components, generator))

    def begin_at(start: _ProbabilisticPCA | _TSNEEmbedding) -> float:
        chunks = [start.posterior(_side_by_side(model.standardised(part))) for part in rows.parts(rows.chunk_size)]
        mean = np.concatenate(chunks)
        mean += _JITTER * generator.standard_normal(mean.shape)
        model.latents.values.assign(np.hstack([mean, np.broadcast_to(np.log(start.variance), mean.shape)]))
        views = zip(model.decoders, sample, strict=True)
        return sum(_start_decoder(part, mean[chosen], y, weight, generator) for part, y in views)

    best = min(starts, key=begin_at)
    if best is not starts[-1]:
        begin_at(best)


def carry_over(model: LatentModel, earlier: LatentModel) -> None:
    """Give a new model the scaling and the decoders of an earlier one.

    :param model: The new model, which is changed in place.
    :param earlier: One of the same shape, with any number of rows.
    """
    variables = model.named_variables()
    for name, variable in earlier.named_variables().items():
        if not name.startswith(("latents/", "natural_gradient/")):
            variables[name].assign(variable.numpy())


def deepen(model: LatentModel, shallow: LatentModel) -> None:
    """Start a model with hidden layers as the function that one without them has learned.

    The fitted layer becomes the last, and the hidden ones hand on their inputs. One that is narrower than its input
    hands on the dimensions that matter most to its view. One that is wider adds random functions of them, which the
    next layer hardly reads yet. At 0, these would get no gradient.

    :param model: The new model, which is changed in place.
    :param shallow: One of the same rows, without hidden layers.
    """
    generator = np.random.RandomState(model.seed % 2**32)
    model.trained_rows = shallow.trained_rows
    model.latents.values.assign(shallow.latents.values.numpy())
    for decoder, source in zip(model.decoders, shallow.decoders, strict=True):
        for name in ("centre", "scale", "effects", "excess_noise"):
            if getattr(source, name) is not None:
                getattr(decoder, name).assign(getattr(source, name).numpy())
        *hidden, output = decoder.gp_layers
        (fitted,) = source.gp_layers
        Z = fitted.Z.numpy()
        lengthscales = fitted.base_kernel.lengthscales.numpy()
        order = np.argsort(lengthscales)
        for layer, skip in zip(hidden, decoder.skips, strict=True):
            selection = np.eye(*skip.shape)[np.argsort(order)]
            order = np.arange(skip.shape[1])  # from here on, what matters most comes first
            is_new = ~selection.any(0)
            skip.assign(selection)
            # With points that are known to cover its input, the layer adds little variance.
            layer.Z.assign(Z)
            layer.base_kernel.lengthscales.assign(lengthscales)
            layer.base_kernel.variance.assign(_HIDDEN_VARIANCE)
            layer.q_mu.assign(is_new * generator.standard_normal(layer.q_mu.shape))
            layer.q_sqrt.assign(np.broadcast_to(_HIDDEN_SPREAD * fitted.q_sqrt.numpy()[:1], layer.q_sqrt.shape))
            Z = Z @ selection + _features(layer, Z) @ layer.q_mu.numpy()
            lengthscales = np.where(is_new, np.sqrt(is_new.sum()), lengthscales @ selection)
        output.Z.assign(Z)
        output.base_kernel.lengthscales.assign(lengthscales)
        output.base_kernel.variance.assign(fitted.base_kernel.variance.numpy())
        output.q_mu.assign(fitted.q_mu.numpy())
        output.q_sqrt.assign(fitted.q_sqrt.numpy())


def _set_scaling(decoder: Decoder, view: Matrix, given: np.ndarray) -> None:
    """A few columns at a time, so that a sparse view is never dense as a whole."""
    step = max(_CELLS_AT_ONCE // view.shape[0], 1)
    blocks = (np.asarray(as_dense(view[:, first : first + step]), float) for first in range(0, view.shape[1], step))
    fits = [regress_columns(np.asarray(decoder.likelihood.working(block)), given) for block in blocks]
    centre, effects, spread = (np.concatenate(parts, -1) for parts in zip(*fits, strict=True))
    decoder.centre.assign(centre)
    decoder.scale.assign(_column_scales(spread))
    if decoder.effects is not None:
        decoder.effects.assign(effects)


def _column_scales(std: np.ndarray) -> np.ndarray:
    """Divisors that give a view a mean variance of 1.

    Columns keep their relative spread, as in PCA, but none is left so narrow that it would pass for noise.
    """
    varying = std > 0
    if not varying.any():
        return np.ones_like(std)
    spread = np.maximum(std / std.max(), _NARROWEST_COLUMN)
    spread /= np.sqrt(np.mean(spread[varying] ** 2))
    return np.where(varying, std / spread, std[varying].min())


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
        svd = svd_with_gaps(y, count, generator)
        lacking = count - len(svd.axes)
        self.axes = np.pad(svd.axes, [(0, lacking), (0, 0)])  # [Q, D]
        self.spectrum = np.pad(svd.singular**2 / len(y), (0, lacking))  # [Q]
        self.noise = _first_noise(y.shape[1])
        self.variance = self.noise / (self.spectrum + self.noise)

    def filled(self, y: np.ndarray) -> np.ndarray:
        gaps = np.isnan(y)
        filled = np.nan_to_num(y)
        for _ in range(REFILLS if gaps.any() else 0):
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
    """Fit a decoder of one layer to the latents x, and return its mean squared error."""
    present = ~np.isnan(y).all(1)
    if present.any():
        x = x[present]
        y = y[present]
    plane = x @ np.linalg.lstsq(x, np.nan_to_num(y), rcond=None)[0]
    (output,) = decoder.gp_layers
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
    A = _features(layer, x)
    assign_best_q(layer, Statistics.of(A, np.nan_to_num(y)), noise)
    return A @ layer.q_mu.numpy()


def _features(layer: FusedGPLayer, x: np.ndarray) -> np.ndarray:
    """The whitened features, [N, M], whose product with `q_mu` is the layer's mean."""
    basis = basis_of(layer.base_kernel, layer.inducing_variable.inducing_variable, layer.jitter)
    return basis.features(tf.constant(x))[0].numpy()
