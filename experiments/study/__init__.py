"""Checks of docs/study.md that need many fits. Each resumes, and prints its table.

python -m experiments.study.added_value   how often the interval excludes 0, for a noise view and for a real one
python -m experiments.study.markers       false discoveries under a confounder
python -m experiments.study.panel         a panel of 10 beside the lasso's
python -m experiments.study.cohorts       a second cohort before and after `adapt`, and a paired design
"""
