import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.models.gplvm.model import Design, LatentModel
from mvdgp_tf.models.gplvm.rows import NumberedRows
from mvdgp_tf.models.gplvm.start import initialise


def first_latents(y):
    rows = NumberedRows.of(Rows.checked(y, None, None, None))
    model = LatentModel(rows.schemas, Design(len(y), 2, (), 24, "shared", "kl", 2, 0))
    initialise(model, rows)
    return model.latents.values.numpy()[:, :2]


def test_groups_that_no_plane_separates_start_apart():
    groups = np.arange(120) % 10
    y = np.eye(10)[groups] + 0.1 * np.random.default_rng(0).normal(size=(120, 10))
    y[0, 5] = np.nan
    assert cross_val_score(KNeighborsClassifier(1), first_latents(y), groups).mean() > 0.98


def test_rows_on_a_plane_start_at_their_principal_components():
    generator = np.random.default_rng(0)
    y = generator.normal(size=(120, 2)) @ generator.normal(size=(2, 10))
    latents = first_latents(y)
    assert LinearRegression().fit(y, latents).score(y, latents) > 0.999


@pytest.mark.parametrize("y", [np.ones((100, 3)), np.arange(100.0)[:, None] % 2], ids=["constant", "two values"])
def test_repeated_rows_get_a_finite_start(y):
    assert np.isfinite(first_latents(y)).all()
