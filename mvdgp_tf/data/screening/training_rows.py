"""The training rows as their own screens read them, so that a fit sees what a prediction will."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.screening.alerts import describe_wild_cells, find_wild_cells
from mvdgp_tf.data.screening.fitting import fit_screens
from mvdgp_tf.data.screening.screen import Screen
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.views import Matrix, as_dense, dense_chunks, missing_rows


class ScreenedRows(NamedTuple):
    """The training rows with their gaps and wild cells inferred."""

    rows: Rows
    screens: list[Screen]
    given: tuple[Matrix, ...]
    """The views as they were."""

    @classmethod
    def of(cls, rows: Rows, seed: int) -> "ScreenedRows":
        """Fit the screens and apply them. A warning names any wild cells.

        :param rows: the training rows.
        :param seed: of the screens' samples.
        :return: the rows and the screens.
        """
        screens = fit_screens(rows, seed)
        views = []
        for screen, schema, view in zip(screens, rows.schemas, rows.views, strict=True):
            finding = describe_wild_cells(screen, schema, view, rows.names)
            if finding:
                warnings.warn(finding, stacklevel=4)
            views.append(_filled(screen, schema, view))
        return cls(replace(rows, views=tuple(views)), screens, rows.views)

    def descriptors(self, chosen: np.ndarray) -> np.ndarray:
        """Describe some rows as the model will.

        :param chosen: their positions.
        :return: all views' `Screen.descriptors` side by side, with 0 for a missing view.
        """
        by_view = []
        for screen, schema, view in zip(self.screens, self.rows.schemas, self.given, strict=True):
            parts = [screen.descriptors(screen.read(schema, raw)) for _, raw in dense_chunks(view[chosen])]
            by_view.append(np.concatenate(parts) * ~missing_rows(view[chosen])[:, None])
        return np.hstack(by_view)


def _filled(screen: Screen, schema: ViewSchema, view: Matrix) -> Matrix:
    """The view itself if it needs no change, since a copy may be large."""
    numbers = np.delete(np.arange(schema.width), [*schema.ignored, *schema.categories])
    has_gap = np.isnan(np.ravel((view if len(numbers) == schema.width else view[:, numbers]).sum(1)))
    changed = np.union1d(np.flatnonzero(has_gap & ~missing_rows(view)), find_wild_cells(screen, view)[0])
    if not len(changed):
        return view
    filled = sparse.lil_matrix(view, dtype=float) if sparse.issparse(view) else as_dense(view).copy()
    for start, raw in dense_chunks(view[changed]):
        filled[changed[start : start + len(raw)]] = screen.read(schema, raw).filled
    return sparse.csr_matrix(filled) if sparse.issparse(filled) else filled
