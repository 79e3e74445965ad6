"""The form in which predictions reach an outcome."""

from collections.abc import Mapping

import numpy as np

Outputs = Mapping[str, np.ndarray]
"""A head's outputs, [N, ...] each, under the names that an export gives them."""
