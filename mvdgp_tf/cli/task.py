"""What `mvdgp fit` and `mvdgp compare` share: the labelled tables, the task that they set, and its estimator."""

import warnings
from argparse import Namespace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

import mvdgp_tf
from mvdgp_tf.cli import files
from mvdgp_tf.cli.console import say, start_tensorflow
from mvdgp_tf.data.encoders import parse
from mvdgp_tf.data.frames import take_rows
from mvdgp_tf.data.schema import ViewSchema, describe
from mvdgp_tf.data.tables import Tables, infer_task
from mvdgp_tf.data.targets import as_groups
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import missing_rows
from mvdgp_tf.outcomes import Outcome, outcome_for
from mvdgp_tf.outcomes.reading import TargetTable

if TYPE_CHECKING:  # these import TensorFlow, which must first be started quietly
    from mvdgp_tf.estimators.base import MvDGPEstimator
    from mvdgp_tf.estimators.wrapper import ModelWrapper

Wrapper = TypeVar("Wrapper", bound="ModelWrapper")

_ESTIMATORS = {"classification": "MvDGPClassifier", "regression": "MvDGPRegressor", "survival": "MvDGPSurvival"}


class Task(NamedTuple):
    """The labelled tables, the kind of their outcome, and the rows' groups [N] if they have any."""

    outcome_class: type[Outcome]
    tables: Tables
    groups: np.ndarray | None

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
    chosen = "survival" if events else arguments.task
    tables = files.read(
        arguments,
        views,
        kinds,
        categorical=categorical,
        target_columns=events or arguments.target_column,
        target_type=chosen and outcome_for(chosen, None).cell_type,
        side_column=arguments.groups,
    )
    y: TargetTable = tables.y
    outcome_class = outcome_for(chosen or infer_task(y), y)
    y = outcome_class.from_training_table(y, arguments.target, is_chosen=chosen is not None)
    tables = files.with_targets(tables, y, outcome_class.field_names)
    groups = files.pop_groups(tables, arguments.groups)
    return Task(outcome_class, tables, groups)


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
    is_guessed = arguments.task is None and arguments.time is None
    advice = " Override it with --task." if is_guessed else ""
    say(f"Task: {task.outcome_class.table_words(y)}.{advice}")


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
        epochs=arguments.epochs,
        keep_rows=arguments.keep_rows,
        random_state=arguments.seed,
        **options,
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
