"""The added value's interval where the truth is known.

It takes the steps of `cross_validate(given=...)` itself, so that both further views share the fits to the known one.
"""

import numpy as np
import pandas as pd

from experiments.records import Records, markdown
from mvdgp_tf import MvDGPClassifier
from mvdgp_tf.analysis.comparing.added_value import AddedValue, Split
from mvdgp_tf.analysis.comparing.answers import OURS, Answers
from mvdgp_tf.analysis.comparing.jackknife import Jackknife
from mvdgp_tf.estimators.study import Study

SEEDS = range(100, 140)  # the interval was designed on lower ones
ROWS = 200
COLUMNS = 50
FOLDS = 3


def measure(seed: int) -> dict[str, dict[str, float]]:
    """Two of four clinical columns matter, and so do three columns of `real`.

    With an odd seed one clinical effect is curved, so that a plain regression is no hard reference to beat.
    """
    generator = np.random.default_rng(seed)
    widths = {"clinical": 4, "real": COLUMNS, "noise": COLUMNS}
    views = {name: generator.normal(size=(ROWS, width)) for name, width in widths.items()}
    first, second = views["clinical"].T[:2]
    log_odds = first + (second**2 - 1 if seed % 2 else second) + 1.25 * views["real"][:, :3].sum(1)
    y = log_odds + generator.logistic(size=ROWS) > 0
    study = Study.of(MvDGPClassifier(epochs=0, dnn_epochs=0), views, y, groups=None, sites=None, paired=False)
    folds = study.folds(FOLDS, 1, seed)
    split = Split(("clinical",), ("real", "noise"))
    by_fold = []
    for trial in map(study.trial, folds):
        by_fold.append(trial.on_known_views(split).outputs)
        for view in split.further:
            by_fold[-1] |= trial.on_some_views(split.with_view(view), (*split.known, view)).outputs

    outputs = {
        name: {"probabilities": np.vstack([own[name]["probabilities"] for own in by_fold])} for name in by_fold[0]
    }
    outputs[OURS] = outputs[split.with_view("real")]  # which only the total reads
    tested = np.concatenate([test for _, test in folds])
    answers = Answers(study.outcome, study.targets, study.groups, tested, outputs, FOLDS / (FOLDS - 1))
    added = AddedValue.of(Jackknife.of(answers), "log_loss", study.outcome.score_table["log_loss"], split)
    return added.by_view.to_dict("index")


def main() -> None:
    records = Records("study_added_value")
    runs = [records.once({"seed": seed}, measure, seed) for seed in SEEDS]
    lines = []
    for view in ("noise", "real"):
        gains = pd.DataFrame([run[view] for run in runs])
        lines.append((view, round(gains["gain"].mean(), 3), (gains["lower"] > 0).sum(), (gains["upper"] < 0).sum()))
    print(markdown(pd.DataFrame(lines, columns=["View", "Mean gain", "Intervals above 0", "Below 0"])))


if __name__ == "__main__":
    main()
