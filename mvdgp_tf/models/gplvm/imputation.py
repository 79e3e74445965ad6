"""Fills the gaps of rows: cells as `calibration` has learned to, and whole views by regression on the others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.models.gplvm import bridges, queries
from mvdgp_tf.models.gplvm.calibration import ViewCalibration, carried_over, mixed, regress_gaps
from mvdgp_tf.models.gplvm.latents import unpack
from mvdgp_tf.models.gplvm.model import SEARCH_SAMPLES, LatentModel

_UNCALIBRATED_GAIN = 5.0
"""Where no cells were held out, a row's excess noise counts so many times in its gaps, since q(x) absorbs most of it in
the observed cells. The intervals of the files of formats 1 and 2 rest on it."""


class Aids(NamedTuple):
    """What a fit has learned about filling gaps, beside its model. An older file may lack any part."""

    reduced: Sequence[bridges.ViewScores]
    groups: np.ndarray | None  # of the rows in `reduced`
    calibrations: Sequence[ViewCalibration | None]


def reduce_views(model: LatentModel, rows: Rows) -> tuple[list[bridges.ViewScores], np.ndarray | None]:
    """Keep what `impute` needs to regress one view on the others, from a sample of the training rows.

    :param model: A trained model.
    :param rows: Its training rows.
    :return: Each view's scores, and the groups of the sample; nothing if there is only one view.
    """
    if len(model.decoders) == 1:
        return [], None
    chosen = np.random.default_rng(model.seed).permutation(rows.num_rows)[: bridges.KEPT_ROWS]
    mean, variance = unpack(tf.gather(model.latents.values, chosen))
    sample = rows.take(chosen)
    given = model.covariates(sample.y)
    reduced = []
    views = zip(model.decoders, model.standardised(sample), model.prediction_draws(SEARCH_SAMPLES), strict=True)
    for decoder, y, draws in views:
        decoded = decoder.mean(decoder.posterior(pooled=True), mean, variance, draws, given).numpy()
        noise = float(decoder.noise()) if decoder.likelihood.is_gaussian else 0.0
        reduced.append(bridges.bridgehead(y, decoded, noise, model.design.n_components))
    return reduced, sample.groups


def impute(model: LatentModel, aids: Aids, rows: Rows, *, robust: bool) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Fill the gaps of rows.

    :param model: A trained model.
    :param aids: The fit's.
    :param rows: The rows with gaps.
    :param robust: Whether to use the aids and each row's own noise level, or the decoders alone.
    :return: Each view without gaps, and the standard deviations, which are 0 in the observed cells; [N, D] each.
    """
    filled = [view.copy() for view in rows.dense().views]
    variances = [np.zeros_like(view) for view in filled]
    gaps = [np.isnan(view) for view in filled]
    gappy = np.flatnonzero(np.any([view.any(1) for view in gaps], 0))
    if len(gappy):
        part = rows.take(gappy)
        answers = _robust_answers(model, aids, part) if robust else queries.infer(model, part, robust=False).views
        for view, (mean, variance) in enumerate(answers):
            filled[view][gappy] = np.where(gaps[view][gappy], mean, filled[view][gappy])
            variances[view][gappy] = variance * gaps[view][gappy]
    if robust and aids.reduced:
        standardised = model.standardised(replace(rows, views=tuple(filled)))
        present = np.column_stack([~view.all(1) for view in gaps])
        for view, lacking, mean, variance in bridges.cross(aids.reduced, standardised, present, aids.groups):
            decoder = model.decoders[view]
            cells = decoder.cells(given=model.covariates(rows.y[lacking]))
            filled[view][lacking], variances[view][lacking] = decoder.restore(cells, mean, variance)
    return filled, [np.sqrt(variance) for variance in variances]


def _robust_answers(model: LatentModel, aids: Aids, rows: Rows) -> list[queries.Moments]:
    inferred = queries.infer(model, rows, robust=True)
    regressions = cache(partial(regress_gaps, model, rows, inferred))
    answers = []
    for view, (decoder, raw) in enumerate(zip(model.decoders, rows.dense().views, strict=True)):
        mean, variance = inferred.views[view]
        excess = (inferred.noise_ratios[view] - 1.0) * float(decoder.noise()) * decoder.scale.numpy() ** 2
        answer = (mean, variance + _UNCALIBRATED_GAIN * excess)
        calibration = aids.calibrations[view] if aids.calibrations else None
        # The calibration is of gaps within a view, and says nothing of rows that lack it.
        has_view = ~np.isnan(raw).all(1, keepdims=True)
        if calibration is not None and (np.isnan(raw) & has_view).any():
            regression = regressions(calibration["penalty"])[view]
            better = mixed(inferred, view, regression, carried_over(calibration, float(decoder.noise())))
            answer = (np.where(has_view, better[0], mean), np.where(has_view, better[1], variance))
        answers.append(answer)
    return answers
