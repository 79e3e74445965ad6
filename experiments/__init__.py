"""Benchmarks and the papers' experiments. Run each as `python -m experiments.NAME`."""
