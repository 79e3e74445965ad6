"""What a `Solution` predicts, written out plainly and with none of the solver's code."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax


def kernel(k, x, z):
    x, z = x / k.lengthscales, z / k.lengthscales
    r = np.sqrt(3) * cdist(x, z)
    return k.constant + k.linear_variance * x @ z.T + k.variance * (1 + r) * np.exp(-r)


def layer(view, train, test, weights):
    """The mean [N, Q] and variance [N] of one view's outputs."""
    k, x, z = view.kernel, view.scaling.apply(test), view.scaling.apply(train[view.inducing])
    cross, gram = kernel(k, z, x), kernel(k, z, z)
    prior = k.constant + k.variance + k.linear_variance * np.square(x / k.lengthscales).sum(1)
    seen = ~np.isnan(train).all(1)
    if seen.sum() == len(z):
        explained = cross * np.linalg.solve(gram + np.diag(view.noise / weights[view.inducing]), cross)
    else:
        factor = np.linalg.cholesky(gram + 1e-10 * k.constant * np.eye(len(z)))
        old, new = (np.linalg.solve(factor, c) for c in (kernel(k, z, view.scaling.apply(train[seen])), cross))
        own = kernel(k, *[view.scaling.apply(train[seen])] * 2).diagonal()
        noises = view.noise / weights[seen] + own - np.square(old).sum(0)
        explained = new * (new - np.linalg.solve(np.eye(len(z)) + (old / noises) @ old.T, new))
    return cross.T @ view.alpha + x @ view.A + view.b, np.maximum(prior - explained.sum(0), 0.0)


def predict(solution, train, test, weights=None):
    """The mean [N, Q] and covariance [N, Q, Q] of what the likelihood reads."""
    weights = np.ones(len(train[0])) if weights is None else weights
    layers = [layer(*parts, weights) for parts in zip(solution.views, train, test, strict=True)]
    means, variances = (np.stack(parts, 1) for parts in zip(*layers, strict=True))
    return join(solution, means, variances, np.stack([~np.isnan(view).all(1) for view in test], 1))


def join(solution, means, variances, present):
    """From the views' means [N, V, Q] and variances [N, V]."""
    covariance, says = solution.gaps.covariance, solution.says
    mean, spread = [], []
    for row, variance, seen in zip(means, variances, present, strict=True):
        gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T  # [V, present]
        mean.append((gain @ row[seen]).ravel() @ solution.A + solution.b)
        between_views = gain * variance[seen] @ gain.T + covariance - gain @ covariance[seen]
        spread.append(says @ between_views @ says * np.eye(len(solution.b)))
    return np.array(mean), np.array(spread)


def normal_log_density(solution, mean, covariance, y):
    total, error = covariance + np.diag(solution.noise), y - mean
    distance = np.einsum("na,nab,nb->n", error, np.linalg.inv(total), error)
    return -0.5 * (np.linalg.slogdet(2 * np.pi * total)[1] + distance)


def probabilities(mean, covariance, pairs=16):
    draws = np.random.default_rng(0).standard_normal((pairs, mean.shape[1]))
    root = np.linalg.cholesky(covariance + 1e-9 * np.eye(mean.shape[1]))
    f = mean + np.einsum("nab,sb->sna", root, np.r_[draws, -draws])
    return softmax(np.concatenate([0 * f, f], 2) if f.shape[2] == 1 else f, 2).mean(0)
