"""What some views add to those that are known already."""

from typing import NamedTuple

import pandas as pd

from mvdgp_tf.analysis.comparing.answers import OURS, alone
from mvdgp_tf.analysis.comparing.jackknife import Jackknife
from mvdgp_tf.metrics.intervals import LEVEL, Estimate
from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.outcomes.baselines import FOREST, LINEAR, PLAIN
from mvdgp_tf.pages.content import Columns, Quality, with_interval

REFERENCE_BASELINES = (PLAIN, LINEAR, FOREST)
"""Those that are fitted to the known views, beside our own model."""
GAIN_COLUMNS = ["gain", "lower", "upper"]


class Split(NamedTuple):
    """The names of the views that are known already, and of the others."""

    known: tuple[str, ...]
    further: tuple[str, ...]

    def reference(self, method: str) -> str:
        """Name a method that reads only the known views.

        :param method: its name when it reads all.
        :return: the other.
        """
        return alone(" + ".join(self.known), method)

    def with_view(self, view: str) -> str:
        """Name our method when it reads the known views and one more.

        :param view: one of the further ones.
        :return: the method.
        """
        return OURS if len(self.further) == 1 else f"{OURS} on {' + '.join([*self.known, view])}"


class AddedValue(NamedTuple):
    """Gains in one score over the best model of the known views. Higher is better."""

    total: pd.Series
    by_view: pd.DataFrame
    findings: list[str]
    section: Quality

    @classmethod
    def of(cls, jackknife: Jackknife, main: str, score: Score, split: Split) -> "AddedValue":
        """Compare our model, with more views, with each model of the known ones.

        :param jackknife: of all those methods.
        :param main: the name of the score.
        :param score: how it is shown.
        :param split: the views.
        :return: the gains.
        """
        references = [split.reference(method) for method in (OURS, *REFERENCE_BASELINES)]
        best = min(references, key=lambda other: jackknife.gain(main, other).value)

        def gain_of(method: str) -> Estimate:
            # Which model is best is itself unsure (Hsu, 1996). A gain must hold against each, while a loss against
            # any would do, so that end pays for their number. A useless view tends to harm a fit, which guards the
            # lower end, so only the upper one allows for other training rows.
            upper_level = 1 - (1 - LEVEL) / len(references)
            against_each = [jackknife.gain(main, other, method, of_these_fits=True) for other in references]
            lower = pd.Series([gain.lower for gain in against_each]).min()
            upper = pd.Series([jackknife.gain(main, other, method, upper_level).upper for other in references]).min()
            return Estimate(jackknife.gain(main, best, method).value, lower, upper)

        total = gain_of(OURS)
        gains = {view: gain_of(split.with_view(view)) for view in split.further}
        values = jackknife.scores[main]
        known = " and ".join(split.known)
        findings = [
            f"Adding {' and '.join(split.further)} to {known} {_verdict(total)}: the {score.words} is "
            f"{score.show(values[OURS])} against {score.show(values[best])} for the best model without "
            f"({best}), a gain of {with_interval(total, score.show, '95% interval ')}."
        ]
        for view, gain in gains.items() if len(gains) > 1 else ():
            findings.append(f"Adding only {view} {_verdict(gain)}: a gain of {with_interval(gain, score.show)}.")
        by_view = pd.DataFrame.from_dict(gains, "index", columns=GAIN_COLUMNS).rename_axis("view")
        shown = {"all further views": total, **gains} if len(gains) > 1 else gains
        table: Columns = {
            "Added": list(shown),
            f"Gain in the {score.words} (95% interval)": [with_interval(gain, score.show) for gain in shown.values()],
        }
        finding = f"The gain (incremental value) is over the best of {len(references)} models that read only {known}, "
        finding += f"which was {best}. Higher is better, and an interval above 0 shows a gain."
        section = Quality(finding, tables=[(table, "Added value")])
        return cls(pd.Series(total, GAIN_COLUMNS, float, main), by_view, findings, section)


def _verdict(gain: Estimate) -> str:
    if gain.lower > 0:
        return "improves the prediction"
    return "makes the prediction worse" if gain.upper < 0 else "is not shown to improve the prediction"
