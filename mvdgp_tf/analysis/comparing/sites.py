"""How a model fared at each site, when it had been trained on the others."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mvdgp_tf.analysis.scoring import Predicted
from mvdgp_tf.analysis.tripod.subgroups import ends_of, forest
from mvdgp_tf.metrics.intervals import LEVEL, UNKNOWN, Estimate
from mvdgp_tf.pages.content import Quality, with_interval


class Sites(NamedTuple):
    """The scores by site, and their section of the page."""

    table: pd.DataFrame
    section: Quality

    @classmethod
    def of(cls, rows: Predicted, sites: np.ndarray) -> "Sites":
        """Score each site.

        :param rows: our predictions, of which each row has one.
        :param sites: those rows'.
        :return: the scores.
        """
        outcome = rows.outcome
        table = rows.by_subgroup(pd.Series(sites)).rename_axis("site")
        name = outcome.headline_score or outcome.main_score
        score = outcome.score_table[name]
        pooled = _random_effects(ends_of(table, name), score.bounds)
        finding = f"Each of {len(table)} sites was left out in turn."
        values = table[name].dropna()
        if len(values) > 1:
            finding += (
                f" The {score.words} runs from {score.show(values.min())} ({values.idxmin()}) to "
                f"{score.show(values.max())} ({values.idxmax()}), and pooled by random effects it is "
                f"{with_interval(pooled, score.show, '95% interval ')}."
            )
        return cls(table, forest(outcome, table, "Site", finding, pooled))


def _random_effects(ends: np.ndarray, bounds: tuple[float, float]) -> Estimate:
    """Pool the sites' estimates [sites, 3], as Paule and Mandel (1982) do, with Student's t for their small number."""
    from statsmodels.stats.meta_analysis import combine_effects

    values, lower, upper = ends[ends[:, 2] > ends[:, 1]].T
    if len(values) < 2:
        return UNKNOWN
    errors = (upper - lower) / (2 * ndtri(0.5 + LEVEL / 2))
    unit = errors.mean()  # its tolerances are absolute
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # sites that agree exactly leave its measures of their spread undefined
        result = combine_effects(values / unit, (errors / unit) ** 2, use_t=True)
        interval = result.conf_int(1 - LEVEL)[1]
    return Estimate(*np.clip(unit * np.r_[result.mean_effect_re, interval], *bounds))
