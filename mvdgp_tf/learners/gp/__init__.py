"""GP regression in NumPy, with closed forms for the rows that are left out."""
