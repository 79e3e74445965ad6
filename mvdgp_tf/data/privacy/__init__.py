"""What keeps training rows out of a fitted model, unless the user sets `keep_rows`. It is not differential privacy.

microaggregation.py   points that stand for at least five rows each, for whatever would otherwise be rows
lone_rows.py          sets aside rows that would show through even an average of all rows
"""
