"""GPyTorch's `DeepGP`, as in its tutorial, with its debug checks off and torch's fused Adam."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch.models.deep_gps import DeepGP, DeepGPLayer
from gpytorch.variational import CholeskyVariationalDistribution, MeanFieldVariationalDistribution

from experiments.speed.problems import LayerStart, Problem, peer_start


class Layer(DeepGPLayer):
    """One kernel and one set of inducing points for all outputs, and a covariance for each."""

    def __init__(self, start: LayerStart, is_diagonal: bool) -> None:
        size, width = start.Z.shape
        family = MeanFieldVariationalDistribution if is_diagonal else CholeskyVariationalDistribution
        q = family(size, torch.Size([start.outputs]))
        strategy = gpytorch.variational.VariationalStrategy(
            self, torch.tensor(start.Z), q, learn_inducing_locations=True
        )
        super().__init__(strategy, width, start.outputs)
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=width))
        self.kernel.outputscale = 1.0
        self.kernel.base_kernel.lengthscale = width**0.5
        self.register_buffer("projection", None if start.projection is None else torch.tensor(start.projection))
        if start.projection is not None:
            (q._variational_stddev if is_diagonal else q.chol_variational_covar).data *= 1e-5
            strategy.variational_params_initialized.fill_(1)

    def forward(self, x: torch.Tensor) -> Any:
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(x.shape[:-1]), self.kernel(x))

    def marginals(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """[N, Q] each. Unlike `DeepGPLayer.__call__`, this does not repeat the kernel matrices for every output."""
        f = self.variational_strategy(x)
        return f.mean.T + (0 if self.projection is None else x @ self.projection), f.variance.T


class Contender(DeepGP):
    steps = 25
    batch_size = 64
    """For prediction. The benchmark sets it to the fastest."""

    def __init__(
        self,
        problem: Problem,
        views: list[np.ndarray],
        y: np.ndarray,
        dtype: str,
        means: bool = False,
        rate: float = 0.001,
    ) -> None:
        super().__init__()
        gpytorch.settings.debug._set_state(False)
        self.problem = problem
        self.kind = getattr(torch, dtype)
        self.views = [torch.tensor(view, dtype=self.kind) for view in views]
        self.y = torch.tensor(y)
        view_starts, shared_starts = peer_start(problem, views, means)
        layer = partial(Layer, is_diagonal=problem.is_diagonal)
        self.stacks = torch.nn.ModuleList(torch.nn.ModuleList(map(layer, stack)) for stack in view_starts)
        self.shared = torch.nn.ModuleList(map(layer, shared_starts))
        self.bernoulli = gpytorch.likelihoods.BernoulliLikelihood()
        self.to(self.kind)
        self.optimizer = torch.optim.Adam(self.parameters(), rate, fused=True)

    def _latent(self, views: list[torch.Tensor], samples: int) -> tuple[torch.Tensor, torch.Tensor]:
        def through(layers: Any, x: torch.Tensor, copies: int) -> torch.Tensor:
            for layer in layers:
                mean, variance = (part.repeat(copies, 1) for part in layer.marginals(x))
                x = mean + variance.sqrt() * torch.randn_like(mean)
                copies = 1
            return x.repeat(copies, 1)

        joined = torch.cat([through(stack, x, samples) for stack, x in zip(self.stacks, views, strict=True)], 1)
        return self.shared[-1].marginals(through(self.shared[:-1], joined, 1))

    def train(self, steps: int) -> None:
        torch.nn.Module.train(self, False)  # a change of mode clears the cached factors
        for module in self.children():
            module.train()
        for _ in range(steps):
            rows = torch.randint(len(self.y), (self.problem.batch_size,))
            self.optimizer.zero_grad()
            mean, variance = self._latent([view[rows] for view in self.views], 1)
            if self.problem.classes > 2:
                misfit = torch.nn.functional.cross_entropy(
                    mean + variance.sqrt() * torch.randn_like(mean), self.y[rows]
                )
            else:
                f = torch.distributions.Normal(mean[:, 0], variance[:, 0].sqrt(), validate_args=False)
                misfit = -self.bernoulli.expected_log_prob(self.y[rows].to(self.kind), f).mean()
            (misfit + self.variational_strategy.kl_divergence() / len(self.y)).backward()
            self.optimizer.step()

    @torch.no_grad()
    def _probabilities(self, views: list[torch.Tensor]) -> np.ndarray:
        samples = self.problem.prediction_samples
        mean, variance = self._latent(views, samples)
        if self.problem.classes > 2:
            probabilities = (mean + variance.sqrt() * torch.randn_like(mean)).softmax(1)
        else:
            positive = torch.special.ndtr(mean / (1 + variance).sqrt())
            probabilities = torch.cat([1 - positive, positive], 1)
        return probabilities.reshape(samples, -1, self.problem.classes).mean(0).numpy()

    def predict(self, views: list[np.ndarray]) -> np.ndarray:
        torch.nn.Module.train(self, False)
        batches = zip(*(torch.tensor(view, dtype=self.kind).split(self.batch_size) for view in views), strict=True)
        return np.concatenate([self._probabilities(list(batch)) for batch in batches])

    def server(self, views: list[np.ndarray]) -> Callable[[], Any]:
        torch.nn.Module.train(self, False)
        inputs = [torch.tensor(view, dtype=self.kind) for view in views]
        return lambda: self._probabilities(inputs)
