"""Whether two seeds give the same factors, in the same order and with the same signs.

python -m experiments.gplvm.factors
"""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.gplvm.mofa import read
from experiments.records import Records, markdown
from mvdgp_tf import DeepGPLVM, load

SETS = ("cll", "tcga_acc")
SEEDS = range(5)
FACTORS = 10


def embedding(name: str, seed: int, folder: Path) -> np.ndarray:
    path = folder / f"{name}{seed}.keras"
    if not path.exists():
        DeepGPLVM(random_state=seed).fit(read(name)).save(path)
    return load(path).embedding_


def agreement(name: str, folder: Path) -> dict[str, list[float]]:
    """Each factor's correlation with the one in its place, over all pairs of seeds."""
    fits = [pd.DataFrame(embedding(name, seed, folder)[:, :FACTORS]) for seed in SEEDS]
    correlations = pd.DataFrame([one.corrwith(other) for one, other in combinations(fits, 2)])
    return {"lowest": correlations.min().tolist(), "median": correlations.median().tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("build/factors"), help="where fitted models are kept")
    folder = parser.parse_args().models
    folder.mkdir(parents=True, exist_ok=True)
    records = Records("factors")
    lowest = {name: records.once({"set": name}, agreement, name, folder)["lowest"] for name in SETS}
    print(markdown(pd.DataFrame(lowest).round(2).rename_axis("factor").reset_index()))


if __name__ == "__main__":
    main()
