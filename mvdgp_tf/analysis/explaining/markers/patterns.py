"""The four ways in which a column may go with the outcome. N counts rows, D columns and Q outputs."""

import numpy as np
import pandas as pd

from mvdgp_tf.analysis.explaining.markers.columns import DENSE_CELLS, IndependentColumns
from mvdgp_tf.analysis.explaining.markers.grouped import deviations, welch_test
from mvdgp_tf.analysis.explaining.markers.score_test import ColumnTest
from mvdgp_tf.outcomes.base import TINY

# How the chance of a false discovery is shared among the tests.
_SHARES = {"alone": 0.45, "beside other columns": 0.4, "at both extremes": 0.05, "together with": 0.1}
_MOST_STRONG = 40
_PLAIN_ENOUGH = 0.8  # of the best test's log p-value: a test alone that reaches it is the one that is shown


def best_tests(columns: IndependentColumns, codes: np.ndarray, about: pd.DataFrame) -> pd.DataFrame:
    """Run the four tests in one stratum.

    :param columns: standardised.
    :param codes: [N, Q].
    :param about: each column's `view` and `column`.
    :return: by column: `log_p`, paid for by the number of tests; `log_p_alone`, which breaks ties; and the best test's
        `output`, `slope`, `z` and `pattern`.
    """
    alone = _alone(columns, codes)
    beside, strong = _beside_the_strongest(columns, codes)
    tried = np.argsort(alone.log_p, kind="stable")[: columns.affordable(codes.shape[1])]
    squares, pairs, partners = columns.products(codes, tried, strong)
    tests = np.zeros((len(_SHARES), len(ColumnTest._fields), len(about)))
    tests[:2] = [alone, beside]
    tests[2:, :, tried] = [squares, pairs]
    paid = np.minimum(tests[:, 0] - np.log(list(_SHARES.values()))[:, None], 0.0)
    winner = np.where(paid[0] <= _PLAIN_ENOUGH * paid.min(0), 0, paid.argmin(0))

    partner = np.full(len(about), "", object)
    partner[tried] = [f" {about['column'][other]} ({about['view'][other]})" for other in tried[partners]]
    pattern = np.array(list(_SHARES), object)[winner] + np.where(winner == len(_SHARES) - 1, partner, "")
    pattern += "" if columns.clusters is None else ", within groups"
    best = pd.DataFrame(tests[winner, :, np.arange(len(about))], columns=list(ColumnTest._fields))
    return best.assign(log_p=paid.min(0), log_p_alone=alone.log_p, pattern=pattern)


def _alone(columns: IndependentColumns, codes: np.ndarray) -> ColumnTest:
    """Test each column by itself.

    The score test counts a large effect as noise, so its z can't pass the root of the number of cases, or of groups.
    The columns that are most correlated with an output therefore also get Welch's test, which has no such ceiling.

    :param columns: standardised.
    :param codes: [N, Q].
    :return: for each column, the clearer of the two tests.
    """
    test = columns.test(codes)
    residuals = deviations(codes, columns.groups)
    correlations = np.abs(columns.x.T @ residuals) / (np.linalg.norm(residuals, axis=0) + TINY)  # [D, Q]
    outputs = correlations.argmax(1)
    retested = np.argsort(-correlations.max(1), kind="stable")[: max(DENSE_CELLS // len(codes), 1)]
    for output in np.unique(outputs[retested]):
        places = retested[outputs[retested] == output]
        chosen = columns.take(places)
        observed = np.where(chosen.gaps.toarray(), np.nan, chosen.x)
        welch = welch_test(observed, codes[:, output], columns.clusters)
        log_p = welch.log_p + np.log(codes.shape[1])
        is_clearer = log_p < test.log_p[places]
        for whole, own in zip(test, (log_p, np.full(len(places), output), welch.slope, welch.t), strict=True):
            whole[places[is_clearer]] = own[is_clearer]
    return test


def _beside_the_strongest(columns: IndependentColumns, codes: np.ndarray) -> tuple[ColumnTest, list[int]]:
    """Add columns one by one for as long as one stands out, and then test each of those beside the rest.

    :param columns: standardised.
    :param codes: [N, Q].
    :return: each column's test, and the columns that were added.
    """
    strong: list[int] = []
    test = columns.test(codes)
    while len(strong) < min(_MOST_STRONG, len(codes) // 10) and test.log_p.min() < -np.log(2 * len(test.log_p)):
        strong.append(int(test.log_p.argmin()))
        test = columns.test(codes, strong)
    few = columns.take(strong)
    for place, column in enumerate(strong):
        for whole, own in zip(test, few.test(codes, np.delete(np.arange(len(strong)), place).tolist()), strict=True):
            whole[column] = own[place]
    return test, strong
