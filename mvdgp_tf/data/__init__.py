"""Views, their checks, table readers and the public data sets. Nothing here imports TensorFlow."""
