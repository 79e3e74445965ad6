"""The shared layer: how much each view and each way of fitting it has to say, judged out of sample."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from mvdgp_tf.training.evidence.blend import blend
from mvdgp_tf.training.evidence.gaps import GapModel
from mvdgp_tf.training.evidence.outcomes import Outcome

_ALONE, _JOINT = 0.6, 0.2  # the weights expected of the views' own GPs together, and of each joint fit
_DOUBT = 2.0  # the log odds against a signal, which also pay for the tuning that came before


@dataclass(frozen=True)
class Join:
    """View v's output is sum_k mix[k, v] outputs[k, v], and f = sum_v says[v] output_v + bias."""

    mix: np.ndarray  # [K, V]
    variance_factor: float
    gaps: GapModel
    says: np.ndarray  # [V]
    bias: np.ndarray  # [Q]
    noise: np.ndarray  # [T]
    log_density: np.ndarray  # [N]


def join(
    outputs: np.ndarray, variances: np.ndarray, present: np.ndarray, outcome: Outcome, weights: np.ndarray
) -> Join:
    """From K members' centred outputs [K, V, N, Q] and the views' variances [N, V], 0 unless `present` [N, V].

    The first member is the views' own GPs, which get a weight each. The others are joint fits, and get one weight.
    """
    members, views = outputs.shape[:2]
    expected = np.r_[np.full(views, _ALONE / views), np.full(members - 1, _JOINT)]
    weighed = blend(expected[:, None, None] * np.r_[outputs[0], outputs[1:].sum(1)], None, outcome, weights)
    own, joint = np.split(expected * weighed.weights, [views])
    says = own + joint.sum() / views
    mix = np.vstack([own, np.outer(joint, np.ones(views))]) / says

    # With the gaps filled in and the outputs sampled, the sharpness and both kinds of variance are fitted anew.
    mixed = np.einsum("kv,kvnq->vnq", mix, outputs)
    gaps = GapModel.of(mixed, present)
    effective, unknown = gaps.reweigh(says, present)
    mean, spreads = np.einsum("nv,vnq->nq", effective, mixed), np.array([(effective**2 * variances).sum(1), unknown])
    fit = blend(mean[None], spreads, outcome, weights)
    (sharpness,) = fit.weights

    # Some weights fit any labels a little, so the means count as far as the evidence says that there is a signal.
    null = blend(outputs[0, :0], None, outcome, weights)
    trust = expit(weighed.log_evidence - null.log_evidence - _DOUBT)
    bias = trust * fit.bias + (1 - trust) * null.bias
    noise = trust * fit.noise + (1 - trust) * null.noise
    optimism = trust * weighed.optimism + (1 - trust) * null.optimism
    density = outcome.density(trust * sharpness * mean + bias, sharpness**2 * fit.factors @ spreads, noise)
    gaps = GapModel(gaps.mean, fit.factors[1] * gaps.covariance)
    return Join(trust * mix, fit.factors[0], gaps, sharpness * says, bias, noise, density.value - optimism)
