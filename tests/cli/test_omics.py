"""A multi-omics study goes to a model in one command."""

import numpy as np
import pandas as pd
import pytest

import mvdgp_tf
from tests.omics import write_study

IDS = np.array([f"TCGA-{number:02}" for number in range(30)])
ILL = np.arange(30) % 2
GENES = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)) + 3 * ILL[:, None], IDS, list("abcd"))
PROTEINS = pd.DataFrame(np.random.default_rng(1).normal(size=(30, 2)), IDS, ["p53", "her2"])[:4:-1]
CLINIC = pd.DataFrame({"patient": IDS, "ill": np.where(np.arange(30) < 27, np.array(["no", "yes"])[ILL], None)})


def as_files(folder):
    GENES.T.to_csv(folder / "rna.txt.gz", sep=" ", index_label=False, quoting=2)  # as R's write.table does
    PROTEINS.to_csv(folder / "protein.csv")
    CLINIC.sample(frac=1, random_state=0).to_excel(folder / "clinic.xlsx", index=False)
    return "--view rna.txt.gz --samples rna=columns --view protein.csv --id patient", "--target clinic.xlsx"


def as_h5mu(folder):
    write_study(folder / "study.h5mu", CLINIC.set_index("patient"), rna=GENES, protein=PROTEINS)
    return "--view study.h5mu", "--target study.h5mu --target-column ill"


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("save", [as_files, as_h5mu])
def test_a_study_is_fitted_and_predicted_by_sample(patients, eager, save):
    views, target = save(patients)
    err = patients.fit(f"{views} {target} --set pretrain=false --quiet --out m.keras").err
    assert "3 of the 30 samples have no label" in err
    assert "View 'rna': 27 rows, 4 columns." in err and "View 'protein': 27 rows, 2 columns, missing in 5" in err

    patients.succeed(f"predict m.keras {views} --out p.csv")
    answers = pd.read_csv(patients / "p.csv", index_col=0)
    expected = mvdgp_tf.load(patients / "m.keras").predict_proba({"rna": GENES, "protein": PROTEINS})
    assert list(answers.index) == list(IDS)
    np.testing.assert_allclose(answers[["probability_no", "probability_yes"]], expected, atol=1e-6)
