"""One quantity per row, or several."""
