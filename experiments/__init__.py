"""Benchmarks and the papers' experiments, in folders by purpose. Their runs are kept in `results/`.

python -m experiments.leaderboard    the defaults beside tuned baselines
python -m experiments.explanations   markers, conflicts and the value of a view, where the truth is known
python -m experiments.uncertainty    coverage on data with copies, shifts, gaps and odd noise
python -m experiments.outcomes       grades, counts and competing risks, beside the usual regressions
python -m experiments.study.panel    and its neighbours: added value, markers, panels and second cohorts
python -m experiments.speed          a training step beside GPflux's and GPyTorch's
python -m experiments.FOLDER.NAME    a script of paper/, speed/ or gplvm/, such as experiments.paper.jumps
"""
