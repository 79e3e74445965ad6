"""Benchmarks and the papers' experiments, in folders by purpose. Their runs are kept in `results/`.

python -m experiments.leaderboard    the defaults beside tuned baselines
python -m experiments.explanations   markers, conflicts and the value of a view, where the truth is known
python -m experiments.speed          a training step beside GPflux's and GPyTorch's
python -m experiments.NAME           the script NAME.py of paper/, speed/ or gplvm/
"""

from pathlib import Path

# Python looks for a submodule in every folder of `__path__`, so a command need not name its script's folder.
__path__ += [str(Path(__file__).with_name(folder)) for folder in ("paper", "speed", "gplvm")]
