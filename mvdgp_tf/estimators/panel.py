"""The fit of a panel: a model that reads only a few columns, which the fit itself chooses.

A model of columns that were chosen by the labels finds its own rows too easy, even left out one by one (Ambroise and
McLachlan, 2002). So inner folds repeat the choice and the fit, and their predictions recalibrate the final model.
"""

import warnings
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import cast

import numpy as np

from mvdgp_tf.analysis.comparing.folds import Fold, random_folds
from mvdgp_tf.analysis.recalibrating import Correction, Unseen, fit_correction
from mvdgp_tf.data.panel import Budget, choose_columns, narrowed
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.outcomes import Outcome
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.base import Calibration, Callbacks, Fitted
from mvdgp_tf.recipes.choice import choose_recipe
from mvdgp_tf.recipes.default import DefaultRecipe
from mvdgp_tf.recipes.holdout import MOST_HELD
from mvdgp_tf.recipes.options import FitOptions

_INNER_FOLDS = 5
_ENOUGH_ROWS = 500  # to recalibrate by, after which no further fold is fitted


def fit_panel(problem: Problem, options: FitOptions, budget: Budget, callbacks: Callbacks) -> Fitted:
    """Choose the columns, fit a model to them, and correct its confidence.

    :param problem: with all the columns.
    :param options: the user's.
    :param budget: the estimator's `max_columns`, checked.
    :param callbacks: the user's, for the final fit.
    :return: the model of the chosen columns, with limits that rest on the inner folds.
    """
    problem = problem.in_memory(options.seed)
    rows = cast(Rows, problem.source)
    options = replace(options, num_data=None)
    chosen = _choose(problem.outcome, rows, budget, options.seed)
    fitted = _fit(problem, chosen, options, callbacks)
    if sum(map(len, chosen.values())) == sum(schema.width for schema in rows.schemas):
        return fitted

    quiet = replace(options, verbose=False, log_dir=None, checkpoint_dir=None, strategy=None)
    if isinstance(choose_recipe(problem, options), DefaultRecipe) and options.epochs is None:
        quiet = replace(quiet, epochs=0)  # its fine-tuning would double the time, and hardly move a slope
    parts = list(_inner_predictions(problem, budget, quiet))
    if not parts:
        warnings.warn("The rows are too few to test the choice of columns, so the model may be too sure.", stacklevel=3)
        return fitted._replace(calibration=None)
    correction = fit_correction(parts, shifts=False)
    one = narrowed(rows.take(slice(1)), chosen)
    fitted.model.adjust(recalibration=correction.about(Unseen.of(fitted.model, one, one.y, one.weights).centre))
    return fitted._replace(calibration=_calibration(parts, correction))


def _choose(outcome: Outcome, rows: Rows, budget: Budget, seed: int) -> dict[str, np.ndarray]:
    return choose_columns(rows, outcome.marker_targets(outcome.as_scored(rows.y))[0], budget, seed)


def _fit(problem: Problem, chosen: dict[str, np.ndarray], options: FitOptions, callbacks: Callbacks = ()) -> Fitted:
    validation = problem.validation and replace(problem, source=problem.validation).in_memory(options.seed).source
    problem = replace(
        problem,
        source=narrowed(cast(Rows, problem.source), chosen),
        validation=validation and narrowed(cast(Rows, validation), chosen),
    )
    if isinstance(options.view_layers, dict):
        options = replace(
            options, view_layers={name: own for name, own in options.view_layers.items() if name in chosen}
        )
    return choose_recipe(problem, options).fit(problem, callbacks)


def _inner_predictions(problem: Problem, budget: Budget, options: FitOptions) -> Iterator[Unseen]:
    rows = cast(Rows, problem.source)
    tested = 0
    for train, test in _folds(problem.outcome, rows, options.seed):
        training = rows.take(train)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the final fit has given them
            chosen = _choose(problem.outcome, training, budget, options.seed)
            model = _fit(
                replace(problem, source=training, likelihood=deepcopy(problem.likelihood)), chosen, options
            ).model
        held = narrowed(rows.take(test).sample(MOST_HELD, options.seed), chosen)
        yield Unseen.of(model, held, held.y, held.weights)
        tested += held.group_numbers().max() + 1
        if tested >= _ENOUGH_ROWS:
            return


def _folds(outcome: Outcome, rows: Rows, seed: int) -> Iterator[Fold]:
    """Every fold trains on every class and cause, so a group that alone has one is never tested."""
    groups = rows.group_numbers()
    strata = outcome.strata(outcome.as_scored(rows.y))
    if groups.max() + 1 < _INNER_FOLDS:
        return
    for train, test in random_folds(_INNER_FOLDS, 1, strata, groups, seed):
        if strata is not None:
            is_needed = np.isin(groups[test], groups[test[~np.isin(strata[test], strata[train])]])
            train = np.r_[train, test[is_needed]]
            test = test[~is_needed]
        if len(test):
            yield train, test


def _calibration(parts: list[Unseen], correction: Correction) -> Calibration:
    """Each fold's model measures its own rows' nonconformity, since only it knows its scale."""
    by_fold = []
    for part in parts:
        outcome = part.head.outcome()
        outputs = part.outputs(correction.about(part.centre))
        kept = {outcome.prediction: outputs[outcome.prediction]}
        nonconformity = outcome.nonconformity(part.y, outputs)
        by_fold.append(kept if nonconformity is None else kept | {"nonconformity": nonconformity})
    y = np.concatenate([part.y for part in parts])
    return Calibration(y, {name: np.concatenate([fold[name] for fold in by_fold]) for name in by_fold[0]})
