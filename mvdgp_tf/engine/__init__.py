"""What any model needs: batches, replicas, the training step, a guard against divergence, and one Keras base class."""
