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
        explained = new * (new - np.linalg.solve(np.eye(len(z)) + (old * weights[seen] / view.noise) @ old.T, new))
    return cross.T @ view.alpha + x @ view.A + view.b, np.maximum(prior - explained.sum(0), 0.0)


def predict(solution, train, test, weights=None):
    """The mean [N, Q] and variance [N] of what the likelihood reads."""
    weights = np.ones(len(train[0])) if weights is None else weights
    layers = [layer(*parts, weights) for parts in zip(solution.views, train, test, strict=True)]
    means, variances = (np.stack(parts, 1) for parts in zip(*layers, strict=True))
    return join(solution, means, variances, np.stack([~np.isnan(view).all(1) for view in test], 1))


def join(solution, means, variances, present):
    """From the views' means [N, V, Q] and variances [N, V]."""
    centre, covariance = solution.gaps.mean, solution.gaps.covariance
    says = solution.A[:: len(solution.b), 0]
    mean, variance = np.zeros((len(means), len(solution.b))), np.zeros(len(means))
    for n, seen in enumerate(present):
        gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T  # [V, present]
        mean[n] = (centre + gain @ (means[n, seen] - centre[seen])).ravel() @ solution.A + solution.b
        variance[n] = (says @ gain) ** 2 @ variances[n, seen] + says @ (covariance - gain @ covariance[seen]) @ says
    return mean, np.maximum(variance, 0.0)


def probabilities(mean, variance, pairs=16):
    draws = np.random.default_rng(0).standard_normal((pairs, 1, mean.shape[1]))
    f = mean + np.sqrt(variance)[:, None] * np.r_[draws, -draws]
    return softmax(np.concatenate([0 * f, f], 2) if f.shape[2] == 1 else f, 2).mean(0)
