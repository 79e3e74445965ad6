"""Any number of labels per row."""
