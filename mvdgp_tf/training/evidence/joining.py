"""The shared layer: how much each view and each way of fitting it has to say, judged out of sample."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from mvdgp_tf.training.evidence.blend import blend
from mvdgp_tf.training.evidence.crossings import crossings
from mvdgp_tf.training.evidence.gaps import GapModel
from mvdgp_tf.training.evidence.holdout import Rows
from mvdgp_tf.training.evidence.outcomes import Outcome

_ALONE, _JOINT = 0.6, 0.2  # the weights expected of the views' own GPs together, and of each joint fit
_DOUBT = 3.0  # the log odds against a signal, which also pay for the tuning that came before


@dataclass(frozen=True)
class Join:
    """View v's output is sum_k mix[k, v] outputs[k, v], and f = joined A + b."""

    mix: np.ndarray  # [K, V]
    variance_factor: float
    gaps: GapModel
    says: np.ndarray  # [V]
    A: np.ndarray  # [V Q, Q]
    b: np.ndarray  # [Q]
    noise: np.ndarray  # [T]
    log_density: np.ndarray  # [N]
    leak: np.ndarray  # [N, Q]


def join(outputs: np.ndarray, variances: np.ndarray, present: np.ndarray, outcome: Outcome, rows: Rows) -> Join:
    """From K members' centred outputs [K, V, N, Q] and the views' variances [N, V], 0 unless `present` [N, V].

    The first member is the views' own GPs, which get a weight each. The others are joint fits, and get one weight.
    """
    members, views, count, width = outputs.shape
    expected = np.r_[np.full(views, _ALONE / views), np.full(members - 1, _JOINT)]
    weighed = blend(expected[:, None, None] * np.r_[outputs[0], outputs[1:].sum(1)], None, outcome, rows.weights)
    own, joint = np.split(expected * weighed.weights, [views])
    says = own + joint.sum() / views
    mix = np.vstack([own, np.outer(joint, np.ones(views))]) / says

    mixed = np.einsum("kv,kvnq->nvq", mix, outputs)
    gaps = GapModel.of(mixed, present)
    gains = gaps.gains(present)
    filled = gains @ mixed
    plain = blend((says @ filled)[None], None, outcome, rows.weights)
    says = says * plain.weights
    terms = (says[:, None] * filled).reshape(count, -1)
    crossed, added = crossings(terms, plain, outcome, rows)

    # The sum's variance has two sources, each with a factor to fit: the views that are present, and those that are not.
    effective = says @ gains
    spreads = np.array([(effective**2 * variances).sum(1), np.abs((says - effective) @ gaps.covariance @ says)])
    means = np.array([says @ filled, added])
    fit = blend(means, spreads, outcome, rows.weights)
    matrix = fit.weights[0] * np.tile(np.eye(width), (views, 1)) + fit.weights[1] * crossed

    # Some weights fit any labels a little, so the means count as far as the evidence says that there is a signal.
    null = blend(means[:0], None, outcome, rows.weights)
    trust = expit(weighed.log_evidence - null.log_evidence - _DOUBT)
    bias = trust * fit.bias + (1 - trust) * null.bias
    noise = trust * fit.noise + (1 - trust) * null.noise
    mean, variance = trust * np.tensordot(fit.weights, means, 1) + bias, fit.weights[0] ** 2 * fit.factors @ spreads
    optimism = trust * weighed.optimism + (1 - trust) * null.optimism
    return Join(
        mix=trust * mix,
        variance_factor=fit.factors[0],
        gaps=GapModel(fit.factors[1] * gaps.covariance),
        says=fit.weights[0] * says,
        A=np.repeat(says, width)[:, None] * matrix,
        b=bias,
        noise=noise,
        log_density=outcome.density(mean, variance, noise).value - optimism,
        leak=trust * fit.weights[1] * (terms @ crossed - added),
    )
