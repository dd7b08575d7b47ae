"""Adam on one flat buffer.

`torch.optim` takes seconds to import, and on small networks its work for each tensor costs more
than the arithmetic. A test holds this to the same results.
"""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from thrust_rl_learner.runtime.group import Group


class Adam:
    """The Adam optimiser for a group of parameters, which become views of one flat buffer."""

    def __init__(
        self,
        parameters: Iterable[tuple[str, nn.Parameter]],
        lr_ratio: float = 1.0,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        self.parameters = {name: parameter for name, parameter in parameters if parameter.requires_grad}
        self.lr_ratio, self._betas, self._eps = lr_ratio, betas, eps
        self._weights = torch.cat([parameter.detach().flatten() for parameter in self.parameters.values()])
        self.size = len(self._weights)
        for name, view in self.views(self._weights).items():
            self.parameters[name].data = view
        self._mean, self._square = torch.zeros_like(self._weights), torch.zeros_like(self._weights)
        self._steps = self._weights.new_zeros((), dtype=torch.int64)

    def step(self, gradient: Tensor, learning_rate: float | Tensor, go: Tensor) -> None:
        """Step along a flat gradient, at this group's multiple of the rate, unless the flag `go` is false.

        The flag stays on the device, so that nothing waits for it.
        """
        steps = self._steps + go
        torch._fused_adam_(
            [self._weights],
            [gradient],
            [self._mean],
            [self._square],
            [],
            [steps.float()],
            lr=learning_rate * self.lr_ratio,
            beta1=self._betas[0],
            beta2=self._betas[1],
            weight_decay=0.0,
            eps=self._eps,
            amsgrad=False,
            maximize=False,
            found_inf=(~go).float(),
        )
        self._steps.copy_(steps)

    def tensors(self) -> dict[str, Tensor]:
        """Return views of the optimiser's state, named for the parameters that it belongs to."""
        state = {f"{next(iter(self.parameters)).partition('.')[0]}/steps": self._steps}
        for kind, buffer in (("mean", self._mean), ("square", self._square)):
            state |= {f"{name}/{kind}": view for name, view in self.views(buffer).items()}
        return state

    def views(self, buffer: Tensor) -> dict[str, Tensor]:
        """Cut a flat buffer into the parameters' shapes."""
        parts = buffer.split_with_sizes([parameter.numel() for parameter in self.parameters.values()])
        named = zip(self.parameters.items(), parts, strict=True)
        return {name: part.view(parameter.shape) for (name, parameter), part in named}


def flat_gradients(loss: Tensor, optimisers: Sequence[Adam]) -> list[Tensor]:
    """Return the gradient of `loss` for each optimiser, laid out as its buffer is."""
    parameters = [parameter for optimiser in optimisers for parameter in optimiser.parameters.values()]
    parts = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
    return [torch.cat([next(parts).flatten() for _ in optimiser.parameters]) for optimiser in optimisers]


def descend(
    optimisers: Sequence[Adam],
    gradients: Sequence[Tensor],
    learning_rate: float | Tensor,
    max_norm: float,
    all_finite: Tensor,
) -> Tensor:
    """Step each optimiser with its gradient clipped to `max_norm`, and return a flag for whether they did.

    None steps if `all_finite` is false, or if a gradient is not finite.
    """
    norms = [gradient.dot(gradient).sqrt() for gradient in gradients]
    all_finite = all_finite & (torch.stack(norms).sum() < math.inf)
    for optimiser, gradient, norm in zip(optimisers, gradients, norms, strict=True):
        clipped = gradient * (max_norm / norm).clamp(max=1) if max_norm < math.inf else gradient
        optimiser.step(clipped, learning_rate, all_finite)
    return all_finite


def minimize(
    loss: Tensor,
    metrics: Sequence[Tensor],
    optimisers: Sequence[Adam],
    learning_rate: float | Tensor,
    all_finite: Tensor,
    group: Group,
    max_norm: float = math.inf,
) -> tuple[Tensor, Tensor]:
    """Take one gradient step on the sum of `loss` over a group of learners.

    Return the sums of the loss and the metrics, and a flag for whether all has been finite so far.
    """
    sums, *gradients = group.add_up(torch.stack([loss, *metrics]).detach(), *flat_gradients(loss, optimisers))
    return sums, descend(
        optimisers, gradients, learning_rate, max_norm, all_finite & (sums.abs() < math.inf).all()
    )


def step_all(
    optimisers: Sequence[Adam], gradients: Sequence[Tensor], learning_rate: float, max_norm: float = math.inf
) -> bool:
    """Do as `descend` does, and wait for the answer."""
    all_finite = gradients[0].new_ones((), dtype=torch.bool)
    return bool(descend(optimisers, gradients, learning_rate, max_norm, all_finite))
