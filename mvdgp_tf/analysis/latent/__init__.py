"""The plots and the page that present a `DeepGPLVM`."""
