"""Which columns go with the outcome, by tests that a fit to the same rows can't flatter.

Each column is tested four ways: alone, beside the strongest other columns, for a U shape, and in a product with another
column. Its p-value is the best of them, paid for by their number; Benjamini and Hochberg's rule then selects.

Grouped rows have two error strata, as in a split-plot analysis of variance: the groups' means, and the rows' deviations
from them. Each stratum in which the outcome varies is tested, and in both the independent unit is the group.
N counts rows, G groups, D columns and Q classes, labels or targets.
"""
