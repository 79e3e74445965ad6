"""What `mvdgp fit` and `mvdgp compare` share: the labelled tables, the task that they set, and its estimator."""

import warnings
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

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

_FEW_CLASSES = 20
_ESTIMATORS = {"classification": "MvDGPClassifier", "regression": "MvDGPRegressor", "survival": "MvDGPSurvival"}


class Task(NamedTuple):
    name: str
    tables: Tables
    groups: np.ndarray | None

    @property
    def y(self) -> Any:
        return self.tables.y

    @property
    def strata(self) -> np.ndarray:
        """What held-out rows should have even shares of."""
        if self.name == "survival":
            return self.y["event"].to_numpy(int)
        is_classes = self.name == "classification" and self.y.ndim == 1
        return pd.factorize(self.y)[0] if is_classes else np.zeros(len(self.y), int)


def read_task(arguments: Namespace) -> Task:
    views, events = files.view_files(arguments), files.event_columns(arguments)
    categorical, kinds = files.by_view(arguments.text_column), {view: parse(kind)[0] for view, kind in arguments.encode}
    for flag, named in (("--text-column", categorical), ("--encode", kinds)):
        if unknown := [view for view in named if view not in views]:
            raise ValueError(f"{flag} names the view {unknown[0]!r}, but the views are {listed(views)}.")
    if events and arguments.task:
        raise ValueError(f"--time and --event make the task survival, so it can't be {arguments.task}.")
    name = "survival" if events else arguments.task
    tables = files.read(
        arguments,
        views,
        kinds,
        categorical=categorical,
        target_columns=events or arguments.target_column,
        target_type="text" if name == "classification" else name and "numbers",
        side_column=arguments.groups,
    )
    y: Any = tables.y
    if events:
        tables = files.with_events(tables)
    elif name == "classification" and y.ndim == 1:  # whole numbers stay numbers, unless their spelling would be lost
        numbers = pd.to_numeric(y, errors="coerce")
        if (numbers % 1 == 0).all() and not y.str.match(r"0\d").any():
            tables = tables._replace(y=numbers.astype(np.int64))
    groups = files.pop_groups(tables, arguments.groups)
    task = Task(name or infer_task(y), tables, groups)
    if task.name == "classification" and y.ndim == 1:
        _check_classes(task.y, arguments.target)
    return task


def _check_classes(y: pd.Series, source: str) -> None:
    count = y.nunique()
    if count < 2:
        raise ValueError(f"{source} has only one class, {listed(y.unique())}, so there is nothing to tell apart.")
    if count > max(_FEW_CLASSES, len(y) / 2):
        raise ValueError(
            f"{source}: {y.name!r} has {count:,} different values in {len(y):,} rows, too many to be classes. "
            "Choose another column with --target-column, or --task regression."
        )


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
    names = listed(list(pd.DataFrame(y).columns), 4)
    if task.name == "survival":
        line = f"survival, with {int(y['event'].sum()):,} events in {len(y):,} rows"
    elif task.name == "regression":
        line = f"regression on {names}"
    elif y.ndim == 1:
        line = f"classification of {names} into {y.nunique():,} classes: {listed(sorted(y.unique()), 6)}"
    else:
        line = f"classification with the labels {names}, of which a row may have several"
    say(f"Task: {line}." + " Override it with --task." * (arguments.task is None and task.name != "survival"))


def estimator_for(task: Task, arguments: Namespace, **options: Any) -> Any:
    start_tensorflow(arguments.debug)
    estimator = getattr(mvdgp_tf, _ESTIMATORS[task.name])(
        encoders=dict(arguments.encode) or None, epochs=arguments.epochs, random_state=arguments.seed, **options
    )
    return with_settings(estimator, arguments)


def with_settings(estimator: Any, arguments: Namespace) -> Any:
    settings, known = dict(arguments.set), list(estimator.get_params())
    if unknown := [name for name in settings if name not in known]:
        raise ValueError(f"--set has no option {listed(unknown)}. The options are {', '.join(known)}.")
    return estimator.set_params(**settings)
