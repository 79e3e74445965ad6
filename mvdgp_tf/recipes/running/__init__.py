"""What any stage of a fit runs with: its progress bar, TensorBoard run, checkpoint and early stopping."""
