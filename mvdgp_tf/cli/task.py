"""What `mvdgp fit` and `mvdgp compare` share: the labelled tables, the task that they set, and its estimator."""

import warnings
from argparse import Namespace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

import mvdgp_tf
from mvdgp_tf.cli import files, values
from mvdgp_tf.cli.console import say, start_tensorflow
from mvdgp_tf.data.encoders import parse
from mvdgp_tf.data.frames import take_rows
from mvdgp_tf.data.schema import ViewSchema, describe
from mvdgp_tf.data.tables import Tables, infer_task
from mvdgp_tf.data.tables.targets import could_be_counts
from mvdgp_tf.data.targets import as_groups
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import missing_rows
from mvdgp_tf.outcomes import OUTCOMES, Outcome, outcome_asked_for, outcome_for
from mvdgp_tf.outcomes.reading import TargetTable

if TYPE_CHECKING:  # these import TensorFlow, which must first be started quietly
    from mvdgp_tf.estimators.base import MvDGPEstimator
    from mvdgp_tf.estimators.wrapper import ModelWrapper

Wrapper = TypeVar("Wrapper", bound="ModelWrapper")

_ESTIMATORS = {"classification": "MvDGPClassifier", "regression": "MvDGPRegressor", "survival": "MvDGPSurvival"}
_OUTCOME_FLAGS = ("ordered", "censored", "horizons", "risk_groups")
_CHOICES = (
    "--task classification for classes, --task grades or --ordered A,B,C for classes in an order, --task counts for "
    "counts, or --task regression for other numbers"
)


class Task(NamedTuple):
    """The labelled tables, the kind of their outcome, and the rows' groups [N] if they have any."""

    outcome_class: type[Outcome]
    tables: Tables
    groups: np.ndarray | None
    sites: np.ndarray | None = None
    subgroups: pd.DataFrame | None = None

    @property
    def y(self) -> TargetTable:
        """As the estimator takes it."""
        return self.tables.y

    @property
    def strata(self) -> np.ndarray:
        """What held-out rows should have even shares of."""
        return self.outcome_class.table_strata(self.y)


def read_task(arguments: Namespace) -> Task:
    """Read the views and the target, and tell what kind of outcome that is.

    :param arguments: the parsed command line.
    :return: the task.
    """
    views = files.view_files(arguments)
    events = files.event_columns(arguments)
    categorical = files.by_view(arguments.text_column)
    kinds = {view: parse(kind)[0] for view, kind in arguments.encode}
    for flag, named in (("--text-column", categorical), ("--encode", kinds)):
        unknown = [view for view in named if view not in views]
        if unknown:
            raise ValueError(f"{flag} names the view {unknown[0]!r}, but the views are {listed(views)}.")
    if events and arguments.task:
        raise ValueError(f"--time and --event make the task survival, so it can't be {arguments.task}.")
    asked = _asked_outcome(arguments, "survival" if events else arguments.task)
    chosen = asked.task if asked else "survival" if events else arguments.task
    tables = files.read(
        arguments,
        views,
        kinds,
        categorical=categorical,
        target_columns=events or arguments.target_column,
        target_type=chosen and outcome_for(chosen, None).cell_type,
        side_column=list(filter(None, (arguments.groups, arguments.sites))),
    )
    y: TargetTable = tables.y
    outcome_class = asked or outcome_for(chosen or _guessed_task(y, arguments.target), y)
    y = outcome_class.from_training_table(y, arguments.target, is_chosen=chosen is not None)
    tables = files.with_targets(tables, y, outcome_class.field_names)
    subgroups = files.subgroups(tables.views, arguments)
    groups = files.pop_groups(tables, arguments.groups)
    sites = groups if arguments.sites == arguments.groups else files.pop_groups(tables, arguments.sites)
    tables = tables._replace(views={name: x for name, x in tables.views.items() if name not in arguments.subgroup})
    return Task(outcome_class, tables, groups, sites if arguments.sites else None, subgroups)


def _outcome_options(arguments: Namespace) -> dict[str, Any]:
    """The estimator's options that the flags about the outcome stand for."""
    options = {name: getattr(arguments, name) for name in _OUTCOME_FLAGS if getattr(arguments, name) is not None}
    if arguments.task in OUTCOMES:
        options["likelihood"] = OUTCOMES[arguments.task].likelihood_names[0]
    return options


def _asked_outcome(arguments: Namespace, task: str | None) -> type[Outcome] | None:
    """The outcome that the options name, if any. It must suit the task, which is None if the user has not said."""
    options = _outcome_options(arguments) | dict(arguments.set)
    asked = outcome_asked_for(options) or OUTCOMES.get(arguments.task)
    if asked is None:
        return None
    if asked.field_names and arguments.time is None:
        raise ValueError(f"The option {listed(asked.options(None, options))} needs --time and --event.")
    others = [name for name in _OUTCOME_FLAGS if name in options and name not in asked.option_names]
    if others or task not in (None, asked.task, asked.name):
        raise ValueError(f"The options ask for {asked.name}, which does not go with {listed(others or [task])}.")
    return asked


def _guessed_task(y: TargetTable, source: str) -> str:
    """To take counts or grades for classes would throw their order away, so there the user must say."""
    task = infer_task(y)
    if task == "classification" and could_be_counts(y):
        raise ValueError(
            f"{source}: {y.name!r} holds whole numbers from {y.min()} to {y.max()}, which could be counts, grades or "
            f"classes. Which are they? Give {_CHOICES}."
        )
    return task


def schemas_of(task: Task, arguments: Namespace, rows: np.ndarray) -> dict[str, ViewSchema]:
    """Find how a fit would read the columns. Its warnings are left to the fit.

    :param task: the labelled tables.
    :param arguments: the parsed command line.
    :param rows: the positions of the training rows.
    :return: the schema of each view that has no encoder.
    """
    encoders = dict(arguments.encode)
    views = {name: take_rows(view, rows) for name, view in task.tables.views.items() if name not in encoders}
    groups = None if task.groups is None else as_groups(task.groups[rows])
    kept = dict(arguments.set).get("keep_columns", ())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {schema.name: schema for schema in (describe(views, groups=groups, keep_columns=kept) if views else ())}


def describe_task(task: Task, arguments: Namespace) -> None:
    """Say what was read.

    :param task: the labelled tables.
    :param arguments: the parsed command line.
    """
    y = task.y
    encoders = dict(arguments.encode)
    schemas = schemas_of(task, arguments, np.arange(len(y)))
    for name, view in task.tables.views.items():
        facts = [f"{len(y):,} rows", f"{view.shape[1]:,} column{'s' if view.shape[1] > 1 else ''}"]
        if name in encoders:
            facts.append(f"encoded as {encoders[name]}")
        elif schemas[name].categories:
            facts.append(f"text in {listed(list(map(schemas[name].column_name, schemas[name].categories)), 4)}")
        missing = int(missing_rows(view).sum())
        if missing:
            facts.append(f"missing in {missing:,} of the rows")
        say(f"View {name!r}: {', '.join(facts)}.")
    if task.groups is not None:
        say(f"Groups: {len(set(task.groups)):,} by {arguments.groups!r}.")
    options = _outcome_options(arguments) | dict(arguments.set)
    say(f"Task: {task.outcome_class.task_words(y, task.outcome_class.options(y, options))}.")
    if arguments.task is None and arguments.time is None and outcome_asked_for(options) is None:
        say(f"That is a guess from the target. Override it with {_CHOICES}.")


def estimator_for(task: Task, arguments: Namespace, **options: Any) -> "MvDGPEstimator":
    """Start TensorFlow, and make the estimator.

    :param task: the labelled tables.
    :param arguments: the parsed command line.
    :param options: further ones of the estimator.
    :return: it, not yet fitted.
    """
    start_tensorflow(arguments.debug)
    estimator_class = getattr(mvdgp_tf, _ESTIMATORS[task.outcome_class.task])
    estimator = estimator_class(
        encoders=dict(arguments.encode) or None,
        max_columns=values.one_or_by_name(arguments.max_columns, "--max-columns"),
        epochs=arguments.epochs,
        keep_rows=arguments.keep_rows,
        random_state=arguments.seed,
        **options,
        **_outcome_options(arguments),
    )
    return with_settings(estimator, arguments)


def with_settings(estimator: Wrapper, arguments: Namespace) -> Wrapper:
    """Apply `--set`.

    :param estimator: which is changed.
    :param arguments: the parsed command line.
    :return: the estimator.
    """
    settings = dict(arguments.set)
    known = list(estimator.get_params())
    unknown = [name for name in settings if name not in known]
    if unknown:
        raise ValueError(f"--set has no option {listed(unknown)}. The options are {', '.join(known)}.")
    return estimator.set_params(**settings)
