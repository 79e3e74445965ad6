"""Fills in hidden views, beside MOFA (Argelaguet et al., 2018) as `mofapy2` has it.

python -m experiments.gplvm.mofa
"""

import io
import time
from contextlib import redirect_stdout
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from experiments.leaderboard.sets import default_folder
from experiments.records import Records, markdown
from mvdgp_tf import DeepGPLVM

Views = dict[str, np.ndarray]

HIDDEN_SHARE = 0.4
MASKS = {"cll": 5, "nutrimouse": 5, "tcga_acc": 2}
FACTORS = (5, 10, 15)


def read(name: str) -> Views:
    with np.load(default_folder() / f"{name}.npz") as stored:
        return {key.removeprefix("view_"): stored[key].astype(float) for key in stored if key.startswith("view_")}


def hide(views: Views, seed: int) -> Views:
    """Some rows lose one of their views, and keep at least one."""
    generator = np.random.default_rng(seed)
    gappy = {name: view.copy() for name, view in views.items()}
    present = np.column_stack([~np.isnan(view).all(1) for view in views.values()])
    rows = generator.permutation(np.flatnonzero(present.sum(1) > 1))
    for row in rows[: round(HIDDEN_SHARE * len(rows))]:
        list(gappy.values())[generator.choice(np.flatnonzero(present[row]))][row] = np.nan
    return gappy


def errors(truth: Views, gappy: Views, filled: Views) -> dict[str, float]:
    """Each view's squared error in its hidden cells, as a share of that of the column means."""
    return {
        name: np.nansum((filled[name] - view) ** 2 * np.isnan(gappy[name]))
        / np.nansum((np.nanmean(gappy[name], 0) - view) ** 2 * np.isnan(gappy[name]))
        for name, view in truth.items()
    }


def mofa(views: Views, seed: int, factors: int, bernoulli: bool) -> Views:
    """Constant columns are kept from MOFA, as it advises, and filled with their value."""
    varying = {name: np.nanstd(view, 0) > 0 for name, view in views.items()}
    filled = {name: np.tile(np.nanmean(view, 0), (len(view), 1)) for name, view in views.items()}
    kept = {name: view[:, varying[name]] for name, view in views.items()}
    for name, view in _fit_mofa(kept, seed, factors, bernoulli).items():
        filled[name][:, varying[name]] = view
    return filled


def _fit_mofa(views: Views, seed: int, factors: int, bernoulli: bool) -> Views:
    from mofapy2.run.entry_point import entry_point

    is_binary = [bernoulli and _is_binary(view) for view in views.values()]
    with redirect_stdout(io.StringIO()):
        run = entry_point()
        run.set_data_options(scale_views=True)
        run.set_data_matrix(
            [[view.copy()] for view in views.values()],
            likelihoods=["bernoulli" if binary else "gaussian" for binary in is_binary],
        )
        run.set_model_options(factors=factors, spikeslab_weights=True, ard_weights=True)
        run.set_train_options(convergence_mode="medium", seed=seed + 1)
        run.build()
        run.run()
    latents = run.model.nodes["Z"].getExpectation()
    weights = run.model.nodes["W"].getExpectation()
    filled = {}
    for (name, view), loadings, binary in zip(views.items(), weights, is_binary, strict=True):
        centre = np.nanmean(view, 0)
        f = latents @ loadings.T
        filled[name] = _probabilities(f, view) if binary else centre + np.nanstd(view - centre) * f
    return filled


def _is_binary(view: np.ndarray) -> bool:
    return bool(np.isin(view[~np.isnan(view)], (0, 1)).all())


def _probabilities(logits: np.ndarray, view: np.ndarray) -> np.ndarray:
    """MOFA centres a binary view and keeps no intercepts, so each column's is fitted to its observed cells."""
    low, high = np.full((2, view.shape[1]), [[-20.0], [20.0]])
    for _ in range(30):
        middle = (low + high) / 2
        too_high = np.nansum(expit(logits + middle) - view, 0) > 0
        low = np.where(too_high, low, middle)
        high = np.where(too_high, middle, high)
    return expit(logits + middle)


def _scores(truth: Views, gappy: Views, filled: Views) -> dict[str, Any]:
    by_view = errors(truth, gappy, filled)
    return {"error": np.mean(list(by_view.values())), "by view": by_view}


def theirs(truth: Views, seed: int, factors: int, bernoulli: bool) -> dict[str, Any]:
    gappy = hide(truth, seed)
    return _scores(truth, gappy, mofa(gappy, seed, factors, bernoulli))


def ours(truth: Views, seed: int) -> dict[str, Any]:
    gappy = hide(truth, seed)
    began = time.process_time()
    lvm = DeepGPLVM(random_state=seed).fit(gappy)
    filled, std = lvm.impute(gappy, return_std=True)
    hidden = {name: np.isnan(gappy[name]) & ~np.isnan(view) for name, view in truth.items()}
    covered = [np.mean((abs(filled[name] - truth[name]) < 1.96 * std[name])[cells]) for name, cells in hidden.items()]
    return {**_scores(truth, gappy, filled), "covered": np.mean(covered), "cpu seconds": time.process_time() - began}


def main() -> None:
    records = Records("mofa")
    for name, masks in MASKS.items():
        truth = read(name)
        likelihoods = {False, any(map(_is_binary, truth.values()))}
        for seed in range(masks):
            records.once({"set": name, "seed": seed, "model": "DeepGPLVM"}, ours, truth, seed)
            for factors, bernoulli in product(FACTORS, likelihoods):
                model = f"MOFA, {factors} factors{', Bernoulli' * bernoulli}"
                records.once({"set": name, "seed": seed, "model": model}, theirs, truth, seed, factors, bernoulli)
    print(markdown(pd.DataFrame(records.rows).pivot_table("error", "model", "set").round(3).reset_index()))


if __name__ == "__main__":
    main()
