"""What classes and labels share, since both are predicted as probabilities. N counts rows and C classes or labels."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from mvdgp_tf.metrics.scores import NOT_NEGATIVE, Score
from mvdgp_tf.outcomes.outputs import Outputs
from mvdgp_tf.pages.content import Columns, number, percent

PROBABILITY_SCORES = {
    "accuracy": Score("accuracy", "the rows with the right answer", True, is_percent=True),
    "balanced_accuracy": Score("balanced accuracy", "the same, if classes were equally common", True, is_percent=True),
    "auc": Score("AUC", "how well the rows are ranked; 0.5 is chance", True),
    "average_precision": Score("average precision", "how pure the top of that ranking is", True),
    "log_loss": Score("log loss", "the error of the probabilities; lower is better", False, NOT_NEGATIVE),
}

_LEAST_PROBABILITY = 1e-15  # about the nearest to 1 that float64 holds, so that log odds stay finite


def over_all_classes(probabilities: np.ndarray, seen: np.ndarray, count: int, rows: int) -> np.ndarray:
    """Make no class impossible, as if one more training row had an unknown class.

    :param probabilities: [N, len(seen)].
    :param seen: the codes of the classes that the training rows had.
    :param count: C.
    :param rows: the number of training rows.
    :return: [N, C].
    """
    padded = np.zeros((len(probabilities), count))
    padded[:, seen] = probabilities
    return (rows * padded + 1 / count) / (rows + 1)


def with_ranking(outputs: Outputs, chance: Sequence[Outputs]) -> Outputs:
    """Take out the frequencies of each fold's training rows, by which no row must be ranked.

    :param outputs: of all folds, end to end.
    :param chance: those of the baseline that has no inputs, by fold.
    :return: the outputs with "ranking", the log odds ratios to those frequencies, [N, C].
    """
    frequencies = np.concatenate([fold["probabilities"] for fold in chance])
    probabilities = outputs["probabilities"].clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return {**outputs, "ranking": logit(probabilities) - logit(frequencies)}


def recall_and_precision(actual: np.ndarray, claimed: np.ndarray, right: np.ndarray) -> Columns:
    """Make the columns of a table by class or by label.

    :param actual: how many rows have each, [C].
    :param claimed: for how many it was predicted, [C].
    :param right: how many are among both, [C].
    :return: the rows, the recall and the precision.
    """
    with np.errstate(invalid="ignore"):
        recall = right / actual
        precision = right / claimed
    return {
        "Rows": list(map(number, actual)),
        "Found (recall)": list(map(percent, recall)),
        "Right when named (precision)": list(map(percent, precision)),
    }
