"""torch's AdamW step without its `Optimizer`, which takes longer to import torch's compiler than a small fit takes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Adam:
    def __init__(
        self, weights: Sequence[Tensor], *, memory: float = 0.99, epsilon: float = 1e-8, decay: float = 0.0
    ) -> None:
        self.weights, self.memory, self.epsilon, self.decay = list(weights), memory, epsilon, decay
        self.means, self.squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
        self.fused = weights[0].device.type in ("cpu", "cuda")
        self.steps = [torch.zeros((), device=weight.device if self.fused else "cpu") for weight in weights]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        """Each gradient must lie in memory as its weight does."""
        adamw(
            self.weights,
            list(gradients),
            self.means,
            self.squares,
            [],
            self.steps,
            fused=self.fused,
            amsgrad=False,
            beta1=0.9,
            beta2=self.memory,
            lr=rate,
            weight_decay=self.decay,
            eps=self.epsilon,
            maximize=False,
        )
