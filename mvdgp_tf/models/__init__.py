"""The Keras models: `MvDGP`, the DNN that pre-trains it, and in `gplvm/` the deep GP-LVM."""
