"""Fills the gaps of rows: cells from the decoder under each row's q(x), and whole views by regression on the others."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.models.gplvm import bridges, queries
from mvdgp_tf.models.gplvm.latents import unpack
from mvdgp_tf.models.gplvm.model import SEARCH_SAMPLES, LatentModel


def reduce_views(model: LatentModel, rows: Rows) -> list[bridges.ViewScores]:
    """Keep what `impute` needs to regress one view on the others, from a sample of the training rows.

    :param model: A trained model.
    :param rows: Its training rows.
    :return: Each view's scores; nothing if there is only one view.
    """
    if len(model.decoders) == 1:
        return []
    chosen = np.random.default_rng(model.seed).permutation(rows.num_rows)[: bridges.KEPT_ROWS]
    mean, variance = unpack(tf.gather(model.latents.values, chosen))
    ys = model.standardise(rows.take(chosen).dense().views)
    reduced = []
    for decoder, y, draws in zip(model.decoders, ys, model.prediction_draws(SEARCH_SAMPLES), strict=True):
        decoded = decoder.mean(decoder.posterior(pooled=True), mean, variance, draws).numpy()
        reduced.append(bridges.bridgehead(y.numpy(), decoded, float(decoder.noise()), model.design.n_components))
    return reduced


def impute(
    model: LatentModel, reduced: Sequence[bridges.ViewScores], rows: Rows, *, robust: bool
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Fill the gaps of rows.

    :param model: A trained model.
    :param reduced: What `reduce_views` gave.
    :param rows: The rows with gaps.
    :param robust: Whether each row gets a noise level of its own, and a whole missing view a regression.
    :return: Each view without gaps, and the standard deviations, which are 0 in the observed cells; [N, D] each.
    """
    filled = [view.copy() for view in rows.dense().views]
    variances = [np.zeros_like(view) for view in filled]
    gaps = [np.isnan(view) for view in filled]
    gappy = np.flatnonzero(np.any([view.any(1) for view in gaps], 0))
    if len(gappy):
        for view, (mean, variance) in enumerate(queries.infer(model, rows.take(gappy), robust=robust).views):
            filled[view][gappy] = np.where(gaps[view][gappy], mean, filled[view][gappy])
            variances[view][gappy] = variance * gaps[view][gappy]
    if robust and reduced:
        standardised = [view.numpy() for view in model.standardise(filled)]
        present = np.column_stack([~view.all(1) for view in gaps])
        for view, lacking, mean, variance in bridges.cross(reduced, standardised, present):
            filled[view][lacking], variances[view][lacking] = model.decoders[view].restore(mean, variance)
    return filled, [np.sqrt(variance) for variance in variances]
