"""Natural gradients, their adaptive rate, and SGHMC."""
