"""A paragraph of methods, for a paper to start from."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

from sklearn.base import BaseEstimator

from mvdgp_tf import __version__
from mvdgp_tf.data.text import listed
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.pages.content import counted

_LIBRARIES = ("tensorflow", "gpflow", "gpflux", "numpy", "scipy", "scikit-learn", "statsmodels")
_NO_PART_OF_THE_METHOD = ("view_columns", "log_dir", "checkpoint_dir", "verbose", "strategy", "random_state")
_INTERVALS = (
    "Intervals are 95% confidence intervals that keep each group of rows together: by a jackknife over up to 20 blocks "
    "for scores, Wilson's for shares, and Wald's for regression coefficients."
)


@cache
def versions() -> str:
    """List the software that is running.

    :return: each library with its version.
    """
    found = {"mvdgp_tf": __version__, "Python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # as under another name, such as tensorflow-cpu
            found[name] = metadata.version(name)
    return ", ".join(f"{name} {version}" for name, version in found.items())


def describe_options(estimator: BaseEstimator) -> str:
    """Say how an estimator was set up.

    :param estimator: fitted or not.
    :return: a sentence.
    """
    defaults = type(estimator)().get_params(deep=False)
    shown = {
        name: type(option).__name__ if hasattr(option, "__dict__") else repr(option)
        for name, option in estimator.get_params(deep=False).items()
        if name not in _NO_PART_OF_THE_METHOD and repr(option) != repr(defaults[name])
    }
    changed = ", ".join(f"{name}={option}" for name, option in shown.items())
    return f"Its options were the defaults{f', except {changed}' if changed else ''}."


def of_model(model: Any, network: MvDGP, task: str, evaluated_on: str) -> str:
    """Describe a fitted model and its evaluation.

    :param model: an estimator, or the same `MvDGP`.
    :param network: the Keras model.
    :param task: what it does.
    :param evaluated_on: the rows, in words; empty if they were not scored.
    :return: the paragraph.
    """
    facts: Mapping[str, Any] = getattr(model, "_fit_facts", None) or {}
    views = ", ".join(f"{schema.name} ({counted(schema.width, 'column')})" for schema in network.schemas)
    sentences = [f"We used a multi-view deep Gaussian process (Zhu, Zhao and Sun, 2020) for {task}, from {views}."]
    if facts:
        groups = f" in {counted(facts['groups'], 'group')}" if facts["groups"] < facts["rows"] else ""
        sentences.append(f"It was trained on {counted(facts['rows'], 'row')}{groups}.")
    if network.propagation == "moments":
        sentences.append(
            "Its views were weighted by stacking their out-of-sample predictions. Missing cells were inferred from the "
            "rest of their view, and a row that lacked a view was predicted from its others."
        )
    if getattr(model, "_offered", None):
        offered = counted(sum(schema.width for schema in model._offered), "column")
        sentences.append(
            f"Its columns were chosen from {offered} by a lasso on the training rows alone, and its confidence was "
            "corrected by inner folds that repeated that choice."
        )
    if isinstance(model, BaseEstimator):
        sentences.append(describe_options(model))
    if getattr(model, "adaptation_", None):
        sentences.append(_describe_adaptation(model.adaptation_))
    if evaluated_on:
        sentences += [f"It was evaluated on {evaluated_on}.", _INTERVALS]
    now = versions()
    then = facts.get("versions", now)
    software = f"The software was {now}." if then == now else f"The fit used {then}; this report used {now}."
    return " ".join([*sentences, f"The random seed was {network.seed}.", software])


def of_comparison(design: str) -> str:
    """Describe a cross-validation.

    :param design: sentences on the estimator, the folds and the seed.
    :return: the paragraph.
    """
    return (
        f"{design} Every step that learns from the rows, including any choice of columns, was repeated in each fold. "
        f"{_INTERVALS} Those of differences between methods are paired, and widened for the training rows that the "
        f"folds share (Nadeau and Bengio, 2003). The software was {versions()}."
    )


def _describe_adaptation(facts: Mapping[str, Any]) -> str:
    steps = []
    if facts["aligned_views"]:
        steps.append(f"the columns of {listed(facts['aligned_views'])} were aligned to the training rows' quantiles")
    if facts["labelled_rows"]:
        steps.append(f"its predictions were recalibrated on the {facts['labelled_rows']:,} whose outcome was given")
    if facts["prevalence"] is not None:
        steps.append(f"its mean prediction was brought to a prevalence of {facts['prevalence']}")
    return f"It was adapted to {counted(facts['rows'], 'row')} of another cohort: {'; '.join(steps)}."
