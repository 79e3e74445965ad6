"""A scale on which a target's noise is even, as in a warped GP (Snelson, Rasmussen and Ghahramani, 2003).

The warp is asinh((y - anchor) / width), Johnson's S_U transformation. Far from its anchor it is a logarithm, so it
serves skewed targets, and it is defined for every y. N counts rows and T targets.
"""

from typing import NamedTuple

import numpy as np

from mvdgp_tf.data.arrays import IN_NUMPY, Array, ArrayLibrary

RESOLUTION = 5e-4
"""The least noise, and the least reach of an interval, on this scale. Leaving a row out moves even an exact fit by a
fraction of it, so smaller errors out of sample say nothing of those of new rows."""


class Warp(NamedTuple):
    """z = (asinh((y - anchor) / width) - mean) / std. Each is [T], and a target whose width is 0 stays as it is."""

    anchor: Array
    width: Array
    mean: Array
    std: Array

    @classmethod
    def none(cls, targets: int) -> "Warp":
        """Make the warp that changes nothing.

        :param targets: T.
        :return: the warp.
        """
        return cls(np.zeros(targets), np.zeros(targets), np.zeros(targets), np.ones(targets))

    def apply(self, y: Array, xp: ArrayLibrary = IN_NUMPY) -> Array:
        """Warp targets.

        :param y: [..., T].
        :param xp: NumPy's operations or TensorFlow's.
        :return: z, [..., T].
        """
        return xp.where(self.width > 0, (xp.asinh(self._ratio(y, xp)) - self.mean) / self.std, y)

    def undo(self, z: Array, xp: ArrayLibrary = IN_NUMPY) -> Array:
        """Return to the targets' scale.

        :param z: [..., T].
        :param xp: NumPy's operations or TensorFlow's.
        :return: y, [..., T].
        """
        power = xp.exp(xp.where(self.width > 0, self.mean + self.std * z, np.float64(0)))
        return xp.where(self.width > 0, self.anchor + self.width * 0.5 * (power - 1.0 / power), z)

    def log_slope(self, y: Array, xp: ArrayLibrary = IN_NUMPY) -> Array:
        """Compute log dz/dy, which turns a density of z into one of y.

        :param y: [..., T].
        :param xp: NumPy's operations or TensorFlow's.
        :return: [..., T].
        """
        ratio = self._ratio(y, xp)
        log_run = xp.log(self._nonzero_width(xp) * self.std) + 0.5 * xp.log(1.0 + ratio * ratio)
        return xp.where(self.width > 0, -log_run, np.float64(0))

    def moments(self, mean: Array, variance: Array, xp: ArrayLibrary = IN_NUMPY) -> tuple[Array, Array]:
        """Carry a normal distribution of z over to y, in closed form.

        :param mean: of z, [..., T].
        :param variance: of z, [..., T].
        :param xp: NumPy's operations or TensorFlow's.
        :return: the mean and the variance of y.
        """
        is_warped = self.width > 0
        power = xp.exp(xp.where(is_warped, self.mean + self.std * mean, np.float64(0)))
        growth = xp.exp(xp.where(is_warped, self.std * self.std * variance, np.float64(0)))
        sinh = 0.5 * (power - 1.0 / power)
        own_mean = self.anchor + self.width * sinh * growth**0.5
        own_variance = self.width * self.width * 0.5 * (growth - 1.0) * (growth * (1.0 + 2.0 * sinh * sinh) + 1.0)
        return xp.where(is_warped, own_mean, mean), xp.where(is_warped, own_variance, variance)

    def _nonzero_width(self, xp: ArrayLibrary) -> Array:
        return xp.where(self.width > 0, self.width, np.float64(1))

    def _ratio(self, y: Array, xp: ArrayLibrary) -> Array:
        return (y - self.anchor) / self._nonzero_width(xp)


class TargetScale(NamedTuple):
    """The whole way between a model's targets and the scale on which its noise is even. Arrays are [T]."""

    offset: np.ndarray
    scale: np.ndarray
    warp: Warp
    floor: np.ndarray

    def apply(self, y: np.ndarray) -> np.ndarray:
        """Leave the targets' own units.

        :param y: [N, T].
        :return: z, [N, T].
        """
        return self.warp.apply((y - self.offset) / self.scale)

    def undo(self, z: np.ndarray) -> np.ndarray:
        """Return to the targets' own units.

        :param z: [N, T], which may be infinite.
        :return: y, [N, T], no lower than the floor.
        """
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            return np.maximum(self.offset + self.scale * self.warp.undo(z), self.floor)
