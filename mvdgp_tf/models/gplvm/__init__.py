"""The stochastic deep GP-LVM of Hensman, Damianou and Lawrence."""
