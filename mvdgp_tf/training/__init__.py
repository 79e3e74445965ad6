"""Pre-training, the three-stage recipe, strategies and callbacks."""
