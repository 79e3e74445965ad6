"""Scores of predictions, as functions of arrays. Each outcome chooses its own among them."""
