"""The defaults beside tuned baselines, on the same folds of many real data sets. See docs/benchmarks.md."""
