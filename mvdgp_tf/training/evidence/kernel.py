"""A view's kernel: constant + linear + Matern 3/2."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Kernel:
    """k(x, z) = constant + linear_variance <x / l, z / l> + variance Matern32(|x / l - z / l|), with l [D]."""

    constant: float
    linear_variance: float
    variance: float
    lengthscales: np.ndarray

    def __call__(self, x: np.ndarray, z: np.ndarray | None = None) -> np.ndarray:
        """[N, M]: between x [N, D] and z [M, D], or x itself."""
        x = x / self.lengthscales
        z = x if z is None else z / self.lengthscales
        products = x @ z.T
        gram = matern(distances(products, np.einsum("nd,nd->n", x, x), np.einsum("md,md->m", z, z)))
        gram *= self.variance
        products *= self.linear_variance
        gram += products
        gram += self.constant
        return gram

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        return self.constant + self.linear_variance * np.square(x / self.lengthscales).sum(1) + self.variance

    def times(self, factor: float) -> "Kernel":
        return replace(
            self,
            constant=factor * self.constant,
            linear_variance=factor * self.linear_variance,
            variance=factor * self.variance,
        )


def distances(products: np.ndarray, x_squares: np.ndarray, z_squares: np.ndarray) -> np.ndarray:
    """sqrt(3) |x - z| [N, M], from the inner products [N, M] and the squared lengths [N] and [M]."""
    r = -6 * products
    r += 3 * x_squares[:, None]
    r += 3 * z_squares
    return np.sqrt(np.abs(r, out=r), out=r)


def matern(r: np.ndarray) -> np.ndarray:
    """(1 + r) exp(-r), which overwrites r."""
    decay = np.exp(-r)
    r += 1
    r *= decay
    return r
