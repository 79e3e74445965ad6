"""What every HTML page and plot is made of. Only `axes`, `plots` and `writing` import matplotlib."""
