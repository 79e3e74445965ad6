"""`mvdgp fit`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mvdgp_tf
from mvdgp_tf.analysis.assessment import Assessment, missing_rows
from mvdgp_tf.cli import files, origin
from mvdgp_tf.cli.console import say, start_tensorflow
from mvdgp_tf.cli.evaluate import print_scores
from mvdgp_tf.data.schema import describe
from mvdgp_tf.data.tables import Tables, infer_task
from mvdgp_tf.data.text import listed

_FEW_CLASSES = 20


def run(arguments: Namespace) -> None:
    files.check_output(arguments, [".keras"])
    for folder in filter(None, (arguments.log_dir, arguments.checkpoint_dir)):
        files.check_writable(Path(folder), folder)
    tables, y = _read(arguments)
    task = arguments.task or infer_task(y)
    is_classification = task == "classification"
    if is_classification:
        _check_classes(y, arguments.target)
    held_out = _choose_held_out(y, arguments.holdout, is_classification, arguments.seed)
    _describe(tables, y, is_classification, chosen=arguments.task is None)

    start_tensorflow(arguments.debug)
    estimator = _estimator(arguments, is_classification)
    training = origin.take(tables, np.setdiff1d(np.arange(len(y)), held_out)) if len(held_out) else tables
    estimator.fit(training.views, training.y)
    # These belong to this run, not to a later fit of the loaded estimator.
    estimator.set_params(verbose=False, log_dir=None, checkpoint_dir=None)

    names = [str(name) for name in pd.DataFrame(y).columns]
    places = np.flatnonzero(np.isin(origin.canonical_order(tables), held_out)).tolist() if len(held_out) else []
    fitted_on = origin.Origin(arguments.id, arguments.target_column, names, origin.digests(tables), places)
    fitted_on.save_with(estimator, arguments.out)
    say(f"Saved the model to {arguments.out}.")
    if len(held_out):
        say("Scores on the held-out rows:")
        test = origin.take(tables, held_out)
        print_scores(Assessment(estimator, test.views, test.y))


def _read(arguments: Namespace) -> tuple[Tables, Any]:
    views = files.view_files(arguments)
    categorical = files.by_view(arguments.text_column)
    if unknown := [view for view in categorical if view not in views]:
        raise ValueError(f"--text-column names the view {unknown[0]!r}, but the views are {listed(views)}.")
    is_classification = arguments.task == "classification"
    target_type = "text" if is_classification else arguments.task and "numbers"
    tables = files.read(arguments, views, categorical=categorical, target_type=target_type)
    if is_classification:  # whole numbers stay numbers, unless their spelling would be lost, as in 07
        labels = pd.Series(tables.y)
        numbers = pd.to_numeric(labels, errors="coerce")
        if (numbers % 1 == 0).all() and not labels.str.match(r"0\d").any():
            tables = tables._replace(y=numbers.astype(np.int64))
    return tables, tables.y


def _check_classes(y: pd.Series, source: str) -> None:
    count = y.nunique()
    if count < 2:
        raise ValueError(f"{source} has only one class, {listed(y.unique())}, so there is nothing to tell apart.")
    if count > max(_FEW_CLASSES, len(y) / 2):
        raise ValueError(
            f"{source}: {y.name!r} has {count:,} different values in {len(y):,} rows, too many to be classes. "
            "Choose another column with --target-column, or --task regression."
        )


def _choose_held_out(y: Any, share: float | None, stratify: bool, seed: int) -> np.ndarray:
    """An even share of each class, of which at least one row stays for training."""
    if share is None:
        return np.empty(0, int)
    groups = pd.factorize(y)[0] if stratify else np.zeros(len(y), int)
    shuffled = np.random.default_rng(seed).permutation(len(y))
    ordered = shuffled[np.argsort(groups[shuffled], kind="stable")]
    spare = np.delete(ordered, np.unique(groups[ordered], return_index=True)[1])
    size = round(share * len(y))
    if not 0 < size <= min(len(spare), len(y) - 2):
        raise ValueError(f"{len(y)} rows are too few for --holdout {share}.")
    return np.sort(spare[((np.arange(size) + 0.5) * len(spare) / size).astype(int)])


def _describe(tables: Tables, y: Any, is_classification: bool, *, chosen: bool) -> None:
    for schema in describe(tables.views):
        facts = [f"{len(y):,} rows", f"{schema.width:,} column{'s' if schema.width > 1 else ''}"]
        if schema.categories:
            facts.append(f"text in {listed([schema.column_name(position) for position in schema.categories], 4)}")
        if missing := int(missing_rows(tables.views[schema.name]).sum()):
            facts.append(f"missing in {missing:,} of the rows")
        say(f"View {schema.name!r}: {', '.join(facts)}.")
    names = listed(list(pd.DataFrame(y).columns), 4)
    if is_classification:
        line = f"Task: classification of {names} into {y.nunique():,} classes: {listed(sorted(y.unique()), 6)}."
    else:
        line = f"Task: regression on {names}."
    say(f"{line} Override it with --task." if chosen else line)


def _estimator(arguments: Namespace, is_classification: bool) -> Any:
    estimator = (mvdgp_tf.MvDGPClassifier if is_classification else mvdgp_tf.MvDGPRegressor)(
        epochs=arguments.epochs,
        random_state=arguments.seed,
        log_dir=arguments.log_dir,
        checkpoint_dir=arguments.checkpoint_dir,
        verbose=not arguments.quiet,
    )
    settings, known = dict(arguments.set), list(estimator.get_params())
    if unknown := [name for name in settings if name not in known]:
        raise ValueError(f"--set has no option {listed(unknown)}. The options are {', '.join(known)}.")
    return estimator.set_params(**settings)
