"""The ways to infer a GP layer's inducing values. A model holds one of them as `model.inference`."""
