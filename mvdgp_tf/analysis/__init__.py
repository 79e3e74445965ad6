"""Metrics, view importance, plots and the report."""
