"""The same deep GP in this package, in stock GPflux and in GPyTorch."""
