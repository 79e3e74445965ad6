"""Cross-validation of an estimator beside simpler methods, on the same folds."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from sklearn.pipeline import Pipeline
from tqdm.auto import tqdm

from mvdgp_tf.analysis.assessment import as_names
from mvdgp_tf.analysis.comparing.added_value import REFERENCE_BASELINES, Split
from mvdgp_tf.analysis.comparing.answers import OURS, Answers, alone
from mvdgp_tf.analysis.comparing.comparison import Comparison, Setting
from mvdgp_tf.analysis.comparing.folds import Fold, Splitter, is_grouped
from mvdgp_tf.analysis.comparing.panels import budgets_to_try
from mvdgp_tf.analysis.tripod import cohort, methods
from mvdgp_tf.data.paired import varies_within_groups
from mvdgp_tf.data.panel import Budget, check_budget
from mvdgp_tf.data.schema import describe, encode
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import AnyViews, PerRow
from mvdgp_tf.estimators.base import MvDGPEstimator
from mvdgp_tf.estimators.parallel import run_in_order
from mvdgp_tf.estimators.study import Study
from mvdgp_tf.estimators.trial import Replies, Trial
from mvdgp_tf.outcomes import Outputs
from mvdgp_tf.outcomes.baselines import BASELINES, CHANCE

_PAIRED_ADVICE = (
    "The outcome varies within most groups. If every new subject will have several rows too, paired=True (--paired) "
    "compares each with itself, which may predict better."
)


def cross_validate(
    estimator: MvDGPEstimator | Pipeline,
    X: AnyViews,
    y: PerRow,
    *,
    cv: int | Splitter = 5,
    repeats: int = 1,
    groups: PerRow = None,
    given: str | Sequence[str] | None = None,
    sites: PerRow = None,
    paired: bool = False,
    views_alone: bool = True,
    n_jobs: int | None = None,
    random_state: int = 0,
    verbose: bool = True,
) -> Comparison:
    """Score an estimator on rows that it has not seen, beside chance, a tuned linear model, a forest and each view.

    Print the result for the finding.

    :param estimator: a classifier, regressor or survival model, which is left as it is. Or a `Pipeline` that ends in
        one: its other steps are fitted in each fold, and every method reads what they give.
    :param X: the views, as matrices.
    :param y: the targets. Rows without one are left out.
    :param cv: the number of folds, which get even shares of the classes or events; or a scikit-learn splitter, or a
        list of (training rows, test rows).
    :param repeats: of the whole cross-validation, each with other folds.
    :param groups: a label per row, such as its patient. No group is split, in the folds or inside a fit, and nor are
        copies of a row.
    :param given: the view, or views, that are known already. The result then says what the others add.
    :param sites: a label per row, such as its hospital. In the place of `cv`, each site is left out in turn.
    :param paired: keep only the differences within each group, as `within_groups` does.
    :param views_alone: also fit the estimator to each view alone, which costs a fit per view and fold.
    :param n_jobs: how many fits run at once, through joblib; -1 uses every core. The result is the same.
    :param random_state: the seed of the folds.
    :param verbose: show a progress bar.
    :return: the scores, their intervals, the findings, and each row's prediction out of fold.
    """
    study = Study.of(estimator, X, y, groups, sites, paired)
    folds = study.folds(cv, repeats, random_state)
    first = study.trial(folds[0])
    plan = _Plan.of(first, as_names(given), views_alone)
    study.encode_once(verbose)

    replies = []
    trials = chain([first], map(study.trial, folds[1:]))
    with tqdm(total=len(folds) * plan.fits, desc="Cross-validation", unit="fit", disable=not verbose) as progress:
        for reply in run_in_order(chain.from_iterable(map(plan.jobs, trials)), n_jobs):
            replies.append(reply)
            progress.update(len(reply.outputs))

    outcome = study.outcome
    answers = _joined(study, folds, [reply.outputs for reply in replies])
    by_size = [reply.by_size | {CHANCE: reply.outputs[CHANCE]} for reply in replies if reply.by_size]
    has_pairs = is_grouped(study.given_groups) and not paired
    has_pairs = has_pairs and varies_within_groups(outcome.marker_targets(study.targets)[0], study.given_groups)
    setting = Setting(
        single_views=plan.single_views,
        split=plan.split,
        sites=study.sites,
        selected=[reply.selected for reply in replies if reply.selected],
        by_size=_without_chance(_joined(study, folds, by_size)) if by_size else None,
        characteristics={} if paired else _characteristics(study, as_names(given)),
        design=_design(study, len(folds), paired, random_state),
        advice=[_PAIRED_ADVICE] * has_pairs,
    )
    # Weighted probabilities are those of another population, so only their ranking can be judged on this one.
    is_weighted = getattr(study.estimator, "class_weight", None) is not None
    main_score = "auc" if is_weighted else outcome.main_score
    return Comparison.of(answers, main_score, len(folds), study.y.ndim == 1, study.ids, setting)


@dataclass(frozen=True)
class _Plan:
    """What is fitted in each fold."""

    split: Split | None
    single_views: list[str]
    budgets: dict[int, Budget]

    @classmethod
    def of(cls, trial: Trial, known: tuple[str, ...], views_alone: bool) -> "_Plan":
        widths = {name: view.shape[1] for name, view in trial.train.views.items()}
        further = tuple(name for name in widths if name not in known)
        if set(known) - set(widths) or not further:
            raise ValueError(f"given must name some of the views {listed(widths)}, but not all. It is {listed(known)}.")
        budget = trial.estimator.max_columns
        if budget is not None:
            check_budget(budget, list(widths), list(trial.estimator.encoders or ()))
        return cls(
            split=Split(known, further) if known else None,
            single_views=list(widths) if views_alone and len(widths) > 1 else [],
            budgets={} if budget is None else budgets_to_try(budget, widths),
        )

    @property
    def on_fewer_views(self) -> dict[str, tuple[str, ...]]:
        """Our other methods, with the views that each reads."""
        views: dict[str, tuple[str, ...]] = {alone(view): (view,) for view in self.single_views}
        if self.split is not None:
            views.pop(self.split.reference(OURS), None)  # it is fitted among the references
            views |= {self.split.with_view(view): (*self.split.known, view) for view in self.split.further}
        return {method: names for method, names in views.items() if method != OURS}

    @property
    def fits(self) -> int:
        return 1 + len(BASELINES) + len(self.on_fewer_views) + (1 + len(REFERENCE_BASELINES) if self.split else 0)

    def jobs(self, trial: Trial) -> Iterator[Callable[[], Replies]]:
        yield partial(trial.on_all_views, self.budgets)
        if self.split is not None:
            yield partial(trial.on_known_views, self.split)
        for method, names in self.on_fewer_views.items():
            yield partial(trial.on_some_views, method, names)


def _joined(study: Study, folds: Sequence[Fold], replies: Sequence[dict[str, Outputs]]) -> Answers:
    by_method: dict[str, list[Outputs]] = defaultdict(list)
    for method, outputs in chain.from_iterable(reply.items() for reply in replies):
        by_method[method].append(outputs)
    joined = {method: study.outcome.join_folds(parts, by_method[CHANCE]) for method, parts in by_method.items()}
    tested = np.concatenate([test for _, test in folds])
    overlap = len(np.unique(tested)) * len(folds) / sum(len(train) for train, _ in folds)
    return Answers(study.outcome, study.targets, study.groups, tested, joined, overlap)


def _without_chance(answers: Answers) -> Answers:
    return answers._replace(outputs={method: own for method, own in answers.outputs.items() if method != CHANCE})


def _characteristics(study: Study, known: tuple[str, ...]) -> dict[str, np.ndarray]:
    """The columns of the narrow tables, with the known views first."""
    names = sorted(study.views.keys(), key=lambda name: name not in known)
    is_table = {name: name not in (study.estimator.encoders or {}) and study.steps is None for name in names}
    views = {name: study.views[name] for name in names if is_table[name]}
    views = {name: view for name, view in views.items() if view.shape[1] <= cohort.MOST_COLUMNS}
    if not views:
        return {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the fits have named any ids
        schemas = describe(views, groups=study.groups, keep_columns=study.estimator.keep_columns)
    return cohort.columns_to_describe(list(zip(schemas, encode(views, schemas, report=None).values(), strict=True)))


def _design(study: Study, folds: int, paired: bool, seed: int) -> str:
    steps = "" if study.steps is None else f" after {', '.join(type(step).__name__ for _, step in study.steps.steps)}"
    how = f"in {folds} folds" if study.sites is None else f"by leaving out each of {folds} sites in turn"
    how += ", with no group split" * is_grouped(study.groups)
    sentences = [
        f"We cross-validated a multi-view deep Gaussian process (Zhu, Zhao and Sun, 2020){steps} for "
        f"{study.outcome.words}, on {len(study.ids):,} rows, {how}.",
        "Each numeric column was first centred within each group." * paired,
        methods.describe_options(study.estimator),
        f"The seed of the folds was {seed}, and that of the fits {study.estimator.random_state}.",
    ]
    return " ".join(filter(None, sentences))
