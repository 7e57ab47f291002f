"""Training a TopK autoencoder with sparse gradients, on a stream of tokens that need not fit in memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from scsteer.sae.adam import Adam
from scsteer.sae.autoencoder import SAE, Code, Dictionary, strongest
from scsteer.sae.matching import best_correlations, by_feature
from scsteer.sae.whitening import ordinary

AUXILIARY_WEIGHT = 1 / 16
# A feature is dead once an average feature would have fired this many times since it last did.
DEAD_AFTER_FIRINGS = 2000
_COMPARED_TOKENS = 2**16


class Tokens(NamedTuple):
    """A part of a stream of hidden states (tokens, width)."""

    hidden: Tensor
    in_first_half: Tensor
    """Whether each token's cell is in the first of two disjoint halves."""
    done: float
    """The share of the stream that came before."""


class Trainer:
    """Adam on the squared error, with unit decoder rows, and AuxK to revive dead features.

    It works on tokens centred and scaled as `sample` is, and folds both into the finished autoencoder.
    """

    def __init__(self, sample: Tensor, n_features: int, k: int, steps: int, generator: torch.Generator) -> None:
        self.k, self.steps, self.taken = k, steps, 0
        width, device = sample.shape[1], sample.device
        self.centre = sample.mean(0)
        self.scale = sample.var(0, correction=0).sum().sqrt().clamp_min(1e-12)

        # Starting near real tokens leaves few features in directions that the data never takes.
        starts = sample[torch.randint(len(sample), (n_features,), generator=generator).to(device)] - self.centre
        noise = torch.randn(n_features, width, generator=generator).to(device)
        self.decoder = normalize(normalize(starts) + normalize(noise))
        self.encoder = self.decoder.clone()
        self.encoder_bias = torch.zeros(n_features, device=device)
        self.decoder_bias = torch.zeros(width, device=device)
        self._match_scale((sample[:4096] - self.centre) / self.scale)

        self.rate = min(0.03 / width**0.5, 5e-3)
        self.optimiser = Adam([self.encoder, self.encoder_bias, self.decoder, self.decoder_bias], epsilon=1e-10)
        self.silent_for = torch.zeros(n_features, dtype=torch.int64, device=device)
        self.dead_after = DEAD_AFTER_FIRINGS * n_features // k

    def step(self, tokens: Tensor) -> None:
        """Learn from one batch (tokens, width)."""
        tokens = (tokens - self.centre) / self.scale
        code = strongest(tokens, self.encoder, self.encoder_bias, self.k)
        error, *gradients = self._gradients(tokens, code, tokens - self.decoder_bias, floor=0.0)

        self.silent_for += len(tokens)
        fired = code.features[code.values > 0]
        self.silent_for[fired] = 0
        dead = (self.silent_for > self.dead_after).nonzero()[:, 0]
        if len(dead):
            spare = strongest(tokens, self.encoder[dead], self.encoder_bias[dead], min(self.k, len(dead)))
            # No ReLU here: it would leave a feature that is below zero on every token with no gradient.
            _, *auxiliary = self._gradients(tokens, Code(spare.values, dead[spare.features]), -error, floor=-torch.inf)
            for gradient, extra in zip(gradients, auxiliary, strict=True):
                gradient.add_(extra, alpha=AUXILIARY_WEIGHT)

        along = gradients[-1]
        along.addcmul_(self.decoder, torch.linalg.vecdot(along, self.decoder)[:, None], value=-1)
        self.taken += 1
        warm_up, cool_down = 20 * self.taken / self.steps, 3 * (1 - (self.taken - 1) / self.steps)
        self.optimiser.step([*gradients, error.sum(0)], self.rate * max(0.0, min(warm_up, 1.0, cool_down)))
        self.decoder /= self.decoder.norm(dim=1, keepdim=True)

    def result(self) -> SAE:
        """The autoencoder so far, for tokens in their own units."""
        encoder_bias = self.encoder_bias * self.scale - self.encoder @ self.centre
        decoder_bias = self.decoder_bias * self.scale + self.centre
        return SAE(self.encoder.clone(), encoder_bias, self.decoder.clone(), decoder_bias, self.k)

    def _match_scale(self, tokens: Tensor) -> None:
        """Shrink the encoder until the first reconstructions are as long as their tokens."""
        code = strongest(tokens, self.encoder, self.encoder_bias, self.k)
        first = embedding_bag(code.features, self.decoder, per_sample_weights=code.values.relu(), mode="sum")
        self.encoder *= ((first * tokens).sum() / first.square().sum().clamp_min(1e-12)).clamp_min(1e-3)

    def _gradients(
        self, tokens: Tensor, code: Code, target: Tensor, floor: float
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The error of decoding `code` as `target`, and its square's gradient in encoder, bias and decoder."""
        with torch.enable_grad():
            raw = code.values.detach().requires_grad_()
            values = raw.clamp_min(floor)
            decoded = embedding_bag(code.features, self.decoder, per_sample_weights=values, mode="sum")
            error = decoded.detach() - target
            (slopes,) = torch.autograd.grad(decoded, raw, error)

        rows, starts, order = by_feature(code.features, len(self.decoder))
        values, slopes = values.detach().flatten()[order], slopes.flatten()[order]

        def summed(table: Tensor, weights: Tensor) -> Tensor:
            return embedding_bag(rows, table, starts, per_sample_weights=weights, mode="sum")

        ones = tokens.new_ones(len(tokens), 1)
        return error, summed(tokens, slopes), summed(ones, slopes)[:, 0], summed(error, values)


def shuffled(
    stream: Iterable[tuple[Tensor, float]], capacity: int, generator: torch.Generator
) -> Iterator[tuple[Tensor, float]]:
    """A buffer of at most `capacity` tokens each time it is worth training on, and the share of the stream seen.

    `stream` gives tokens and that share. Once the buffer is full, new tokens take the places of random old ones.
    """
    buffer, filled, share = None, 0, 0.0
    for tokens, share in stream:
        if buffer is None:
            buffer = tokens.new_empty(capacity, tokens.shape[1])
        fresh, late = tokens[: capacity - filled], tokens[capacity - filled :][:capacity]
        buffer[filled : filled + len(fresh)] = fresh
        filled += len(fresh)
        if len(late):
            buffer[torch.randperm(capacity, generator=generator)[: len(late)].to(buffer.device)] = late
            yield buffer, share
    if buffer is not None:
        yield buffer[:filled], 1.0


def train_sae(
    stream: Iterable[Tokens], n_features: int, k: int, *, steps: int, batch: int, capacity: int, seed: int
) -> Dictionary:
    """Fit an autoencoder in one pass over `stream`, spreading `steps` evenly over it.

    Two more are fitted, each to one half of the cells. A feature is as stable as its worse match in them.
    """
    generator = torch.Generator().manual_seed(seed)
    # A token's half travels through the buffer as its last column.
    marked = ((torch.column_stack([part.hidden, part.in_first_half]), part.done) for part in stream)
    trainers: dict[int, Trainer] = {}
    for pool, share in shuffled(marked, capacity, generator):
        tokens, in_first = pool[:, :-1], pool[:, -1].cpu() > 0
        parts = [torch.arange(len(pool)), in_first.nonzero()[:, 0], (~in_first).nonzero()[:, 0]]
        for number, (rows, size) in enumerate(zip(parts, (batch, -(-batch // 2), -(-batch // 2)), strict=True)):
            if number not in trainers and len(rows):
                trainers[number] = Trainer(
                    _drawn(tokens, rows, _COMPARED_TOKENS, generator), n_features, k, steps, generator
                )
            while len(rows) and trainers[number].taken < share * steps:
                trainers[number].step(_drawn(tokens, rows, size, generator))
    if not trainers:
        raise ValueError("There are no tokens to train on.")
    sae, *halves = (trainer.result() for trainer in trainers.values())
    compared = tokens[torch.randperm(len(tokens), generator=generator)[:_COMPARED_TOKENS].to(tokens.device)]
    compared = compared[ordinary(compared)]
    matches = [best_correlations(sae, half, compared) for half in halves]
    stability = torch.minimum(*matches).clamp(0, 1) if len(matches) == 2 else torch.zeros(n_features)
    order = stability.argsort(descending=True, stable=True)
    return Dictionary(sae.take(order.to(tokens.device)), stability[order])


def _drawn(tokens: Tensor, rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return tokens[rows[torch.randint(len(rows), (count,), generator=generator)].to(tokens.device)]
