"""From a user's choice of likelihood, by name or as a GPflow object, to its head."""

from gpflow.likelihoods import Likelihood

# A head's class statement registers it.
import mvdgp_tf.outcomes.classes.heads
import mvdgp_tf.outcomes.counts.heads
import mvdgp_tf.outcomes.grades.heads
import mvdgp_tf.outcomes.labels.head
import mvdgp_tf.outcomes.numbers.adaptive_head
import mvdgp_tf.outcomes.numbers.heads
import mvdgp_tf.outcomes.survival.head  # noqa: F401
from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.data.targets import is_one_hot
from mvdgp_tf.outcomes.base import plain_name
from mvdgp_tf.outcomes.head import HEADS, HEADS_BY_LIKELIHOOD, Head

__all__ = ["HEADS", "head_class", "is_auto", "make_likelihood"]

_MOST_GUESSED_CLASSES = 1000  # whole numbers beyond this are quantities


def is_auto(likelihood: str | Likelihood) -> bool:
    """Tell whether the choice is left to the targets.

    :param likelihood: a user's choice.
    :return: whether it is "auto", in any case.
    """
    return isinstance(likelihood, str) and plain_name(likelihood) == "auto"


def head_class(likelihood: str | Likelihood) -> type[Head]:
    """Find the head for a likelihood.

    :param likelihood: a head's name, in any case and with or without hyphens; or a GPflow likelihood.
    :return: the head of that name, or the one that is registered for the likelihood's nearest class.
    """
    if isinstance(likelihood, Likelihood):
        head = next(HEADS_BY_LIKELIHOOD[kind] for kind in type(likelihood).__mro__ if kind in HEADS_BY_LIKELIHOOD)
        return head if head.serves_subclasses or head.likelihood_class is type(likelihood) else head.__bases__[0]
    if not isinstance(likelihood, str):
        raise TypeError(f"likelihood must be a GPflow likelihood, not {type(likelihood).__name__}.")
    heads = {plain_name(name): head for name, head in HEADS.items()}
    if plain_name(likelihood) not in heads:
        raise ValueError(f"likelihood must be one of {('auto', *HEADS)} or a GPflow likelihood, not {likelihood!r}.")
    return HEADS.get(likelihood) or heads[plain_name(likelihood)]


def make_likelihood(choice: str | Likelihood, y: TargetSummary) -> Likelihood:
    """Make the likelihood that a user chose.

    :param choice: a likelihood, which is returned as it is; a head's name; or "auto" to go by the targets.
    :param y: a summary of the training targets.
    :return: the likelihood.
    """
    if not isinstance(choice, str):
        return choice
    return head_class(_guess(y) if is_auto(choice) else choice).default_likelihood(y)


def _guess(y: TargetSummary) -> str:
    """For a Keras model, which has no estimator to say whether y holds classes or quantities."""
    if not y.is_whole or y.low.min() < 0 or y.high.max() >= _MOST_GUESSED_CLASSES:
        return "gaussian"
    is_binary = y.high.max() < 2
    if len(y.mean) == 1:
        if is_binary:
            return "bernoulli"
        return "gaussian" if y.is_float else "softmax"
    if not is_binary:
        return "gaussian"
    return "softmax" if is_one_hot(y.sample) else "multilabel"
