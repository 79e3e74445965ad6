"""A page on what the views of a `DeepGPLVM` share."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Protocol

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mvdgp_tf.analysis.latent.associations import as_plain_column
from mvdgp_tf.analysis.latent.factors import ACTIVE_SHARE
from mvdgp_tf.analysis.latent.plots import plot_rows, plot_shared_variance
from mvdgp_tf.data.views import Matrix
from mvdgp_tf.models.gplvm.factors import Factors
from mvdgp_tf.pages.content import MAX_TABLE_ROWS, Bar, Columns, counted, number, percent
from mvdgp_tf.pages.writing import write_page

_DIMENSIONS_DESCRIBED = 6
_COLUMNS_PER_DIMENSION = 8
_COLOURED_PLOTS = 4
_FALSE_DISCOVERIES = 0.05


class FittedLatentSpace(Protocol):
    """What the page reads of a fitted `DeepGPLVM`."""

    @property
    def embedding_(self) -> np.ndarray:
        """[N, Q]."""

    @property
    def variance_explained_(self) -> pd.DataFrame:
        """[views, Q]."""

    @property
    def dimension_kinds_(self) -> pd.Series:
        """[Q]."""

    @property
    def loadings_(self) -> dict[str, pd.DataFrame]:
        """[D, Q] by view."""

    def _fitted_factors(self) -> Factors: ...


def write_latent_report(
    lvm: FittedLatentSpace,
    path: str | PathLike[str],
    *,
    latents: np.ndarray | None = None,
    filled_std: Mapping[str, Matrix] | None = None,
    stability: pd.DataFrame | None = None,
    samples: pd.DataFrame | None = None,
    associations: pd.DataFrame | None = None,
    colour_by: Sequence[str] = (),
) -> None:
    """Write one HTML file.

    :param lvm: the fitted model.
    :param path: the file.
    :param latents: the rows to draw, by default the training rows.
    :param filled_std: the deviations that `impute` gave, for a section on the filled cells.
    :param stability: what the model's `stability` gave.
    :param samples: a table of the rows that are drawn, for a section on its columns.
    :param associations: the tests against that table.
    :param colour_by: its columns that colour a plot each; by default those with the clearest links.
    """
    latents = lvm.embedding_ if latents is None else latents
    explained = lvm.variance_explained_
    kinds = lvm.dimension_kinds_
    order = explained.sum().sort_values(ascending=False, kind="stable").index
    used = [dimension for dimension in order if kinds[dimension] != "unused"]
    shares = pd.DataFrame({kind: explained.loc[:, kinds == kind].sum(axis=1) for kind in ("shared", "private")})
    shares["minor"] = explained.sum(axis=1) - shares.sum(axis=1)
    spreads = _column_spreads(lvm)
    links = None
    coloured = []
    if samples is not None and associations is not None:
        links = associations[associations["q_value"] < _FALSE_DISCOVERIES]
        names = dict.fromkeys(colour_by) or links["column"].unique()[:_COLOURED_PLOTS]
        coloured = [_coloured_plot(latents, samples[name], associations, used or list(order[:1])) for name in names]
    write_page(
        path,
        "latent.html",
        title="What the views share" if len(explained) > 1 else "The structure of the data",
        findings=_findings(explained, kinds, shares, used),
        threshold=f"{ACTIVE_SHARE:.0%}",
        shares_plot=plot_shared_variance(shares),
        dimensions=_dimension_table(explained[used], kinds, stability) if used else None,
        rows_plot=plot_rows(latents, used or list(order[:1])),
        loadings={dimension: _top_columns(lvm, spreads, dimension) for dimension in used[:_DIMENSIONS_DESCRIBED]},
        has_stability=stability is not None,
        links=None if links is None else _link_table(links[:MAX_TABLE_ROWS]),
        coloured=coloured,
        gaps=None if filled_std is None else _gap_table(filled_std, spreads),
    )


def _column_spreads(lvm: FittedLatentSpace) -> dict[str, pd.Series]:
    """The training columns' standard deviations; NaN for a constant column."""
    pairs = zip(lvm.loadings_.items(), lvm._fitted_factors()["spreads"], strict=True)
    return {view: pd.Series(spread, loadings.index).where(spread > 0) for (view, loadings), spread in pairs}


def _findings(explained: pd.DataFrame, kinds: pd.Series, shares: pd.DataFrame, used: list[int]) -> list[str]:
    if not used:
        return ["No pattern was found: the columns vary independently, as far as the model can tell."]
    if len(explained) == 1:
        total = explained.iloc[0].sum()
        return [f"The model explains {total:.0%} of the variance, with {counted(len(used), 'dimension')}."]

    shared = int((kinds == "shared").sum())
    if shared:
        findings = [
            f"The views share {counted(shared, 'dimension')}, and have {len(used) - shared or 'none'} of their own."
        ]
    else:
        findings = [f"The views share no dimension; they have {len(used)} of their own."]
    strongest = explained[used[0]]
    reach = [f"{share:.0%} of “{view}”" for view, share in strongest[strongest >= ACTIVE_SHARE].nlargest(3).items()]
    findings.append(f"The strongest, dimension {used[0]}, explains {' and '.join(reach)}.")
    if shared and len(explained) > 2:
        most = shares["shared"].idxmax()
        least = shares["shared"][::-1].idxmin()
        findings.append(f"“{most}” has the most in common with the other views, and “{least}” the least.")
    return findings


def _dimension_table(explained: pd.DataFrame, kinds: pd.Series, stability: pd.DataFrame | None) -> Columns:
    largest = explained.max(axis=None)
    table: Columns = {"Dimension": [f"{dimension} ({kinds[dimension]})" for dimension in explained]}
    for view, shares in explained.iterrows():
        table[f"“{view}”"] = [Bar(share / largest, percent(share)) for share in shares]
    if stability is not None:
        table["Stability"] = [number(value, 2) for value in stability["median"][explained.columns]]
    return table


def _link_table(links: pd.DataFrame) -> Columns:
    return {
        "Dimension": list(links["dimension"]),
        "Column": list(links["column"]),
        "Explained": [Bar(share, percent(share)) for share in links["explained"]],
        "Correlation": [number(value, 2) for value in links["correlation"]],
        "q-value": [number(value, 2) for value in links["q_value"]],
    }


def _coloured_plot(latents: np.ndarray, column: pd.Series, associations: pd.DataFrame, used: list[int]) -> Figure:
    """The rows in the two dimensions that go most with a column."""
    linked = associations["dimension"][associations["column"] == column.name]
    return plot_rows(latents, list(dict.fromkeys([*linked, *used])), as_plain_column(column))


def _top_columns(lvm: FittedLatentSpace, spreads: Mapping[str, pd.Series], dimension: int) -> Columns:
    """The largest loadings, in standard deviations of their columns, among the views that use the dimension."""
    active = lvm.variance_explained_[dimension] >= ACTIVE_SHARE
    loadings = {view: part[dimension] / spreads[view] for view, part in lvm.loadings_.items() if active[view]}
    top = pd.concat(loadings).dropna().sort_values(key=abs, ascending=False)[:_COLUMNS_PER_DIMENSION]
    return {
        "View": [view for view, _ in top.index],
        "Column": [column for _, column in top.index],
        "Loading": [Bar(np.clip(loading, -1, 1), f"{loading:+.2f}") for loading in top],
    }


def _gap_table(filled_std: Mapping[str, Matrix], spreads: Mapping[str, pd.Series]) -> Columns:
    frames = {
        view: std if isinstance(std, pd.DataFrame) else pd.DataFrame(std, columns=spreads[view].index)
        for view, std in filled_std.items()
    }
    relative = [(frame[frame > 0] / spreads[view]).stack().median() for view, frame in frames.items()]
    return {
        "View": list(frames),
        "Cells filled": [number(np.count_nonzero(frame)) for frame in frames.values()],
        "Rows without the view": [number(int((frame > 0).all(axis=1).sum())) for frame in frames.values()],
        "Uncertainty left": [percent(share) for share in relative],
    }
