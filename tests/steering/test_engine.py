"""The engine against the study's formula, written out in full. Needs only torch and numpy."""

import numpy as np
import pytest
import torch

from scsteer.models.backbone import Backbone, Batch, State
from scsteer.models.devices import Batcher
from scsteer.sae.autoencoder import SAE
from scsteer.steering.edits import Edit, random_controls
from scsteer.steering.engine import Steering
from scsteer.steering.moments import BASELINE, CHANGE, CHANGE_SQUARED, STEERED_COUNTS, Baseline, Moments
from scsteer.steering.nearness import sketch_matrix
from scsteer.steering.screen import own_gene_slopes, screen

CELLS, GENES, WIDTH, FEATURES, K = 12, 7, 6, 40, 3


def random(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Mixer(Backbone):
    """A token for each gene. The last is padding, and the others all affect each other."""

    name, width, gene_tokens = "mixer", WIDTH, True
    genes = tuple("abcdefg")

    def __init__(self, mixing=0.5):
        super().__init__()
        self.decoded, self.mixing = 0, mixing

    def encode(self, batch):
        genes = torch.arange(GENES).expand(len(batch.counts), -1)
        return State(batch.counts[..., None] * random(GENES, WIDTH, seed=1), genes, genes == GENES - 1)

    def decode(self, state):
        self.decoded += len(state.hidden)
        return (state.hidden + self.mixing * state.hidden.mean(1, keepdim=True)).tanh() @ random(WIDTH, seed=2)


@pytest.fixture
def parts():
    model = Mixer()
    weights = [random(*shape, seed=3 + i) for i, shape in enumerate([(FEATURES, WIDTH), (FEATURES,)] * 2)]
    sae = SAE(weights[0], weights[1] / 10, weights[2] / 5, random(WIDTH, seed=9), K)
    state = model.encode(Batch(random(CELLS, GENES, seed=0), torch.arange(CELLS)))
    pre = state.hidden @ sae.encoder.T + sae.encoder_bias
    z = (pre * (pre >= pre.topk(K).values[..., -1:])).relu()
    return model, sae, state, z, z[:, :-1].ne(0).sum((0, 1)).argsort(descending=True)[:2]


def by_formula(model, sae, state, z, new_z):
    error = state.hidden - (z @ sae.decoder + sae.decoder_bias)
    steered = torch.where(state.padding[..., None], state.hidden, new_z @ sae.decoder + sae.decoder_bias + error)
    return model.decode(State(steered, state.genes, state.padding))


def run(model, sae, state, edit, **options):
    steering = Steering(model, sae, state, [edit], everyone=True, **options)
    (outcome,) = steering.outcomes()
    return steering.baseline.index_copy(0, outcome.rows, outcome.steered), outcome


@pytest.mark.parametrize("mode", ["scale", "add", "set"])
def test_each_mode_equals_the_formula(parts, mode):
    model, sae, state, z, features = parts
    alphas, typical = torch.tensor([3.0, -2.0]), torch.tensor([0.7, 1.1])
    new_z, old = z.clone(), z[..., features]
    new_z[..., features] = {"scale": alphas * old, "add": old + alphas * typical, "set": alphas * typical + 0 * old}[
        mode
    ]
    steered, outcome = run(model, sae, state, Edit(features, alphas, mode, typical))
    torch.testing.assert_close(steered, by_formula(model, sae, state, z, new_z), atol=1e-5, rtol=0)
    shift = ((new_z - z) @ sae.decoder)[:, :-1].flatten(1).norm(dim=1) / state.hidden[:, :-1].flatten(1).norm(dim=1)
    torch.testing.assert_close(outcome.size, shift[outcome.rows])


def test_an_edit_keeps_to_its_cells_and_genes(parts):
    model, sae, state, z, features = parts
    where, chosen = torch.zeros(GENES + 1, 1, dtype=torch.bool), torch.arange(CELLS) % 3 == 0
    where[2] = True
    new_z = z.clone()
    new_z[::3, 2, features[0]] += 2
    steered, outcome = run(
        model, sae, state, Edit(features[:1], torch.ones(1), "add", torch.tensor([2.0]), where), chosen=chosen
    )
    torch.testing.assert_close(steered, by_formula(model, sae, state, z, new_z), atol=1e-5, rtol=0)
    assert outcome.rows.tolist() == [0, 3, 6, 9]


def test_cells_where_the_feature_is_silent_are_never_decoded(parts):
    model, sae, state, z, _ = parts
    cells_of = z[:, :-1].ne(0).any(1).sum(0)
    feature = ((cells_of > 0) & (cells_of < CELLS)).nonzero()[0]
    edits = [Edit(feature, torch.tensor([alpha])) for alpha in (-1.0, 1.0, 2.0)]
    reached = [len(outcome.rows) for outcome in Steering(model, sae, state, edits).outcomes()]
    assert reached == [cells_of[feature], 0, cells_of[feature]]
    assert model.decoded == 3 * cells_of[feature]


def test_controls_have_the_edits_tokens_and_whitened_size_and_the_states_covariance(parts):
    _, sae, state, z, features = parts
    edit, root = Edit(features, torch.tensor([3.0, -2.0])), random(WIDTH, 2 * WIDTH, seed=5)
    covariance = root @ root.T
    controls = random_controls(edit, covariance, 3000, seed=0)
    amounts = edit.amounts(state, z[..., features])
    real, decoy = (e.shift(amounts, sae.decoder) for e in (edit, controls[0]))
    real_size, decoy_size = (((shift @ covariance.inverse()) * shift).sum(-1) for shift in (real, decoy))
    torch.testing.assert_close(decoy_size, real_size, rtol=0.02, atol=0)
    assert not torch.allclose(real, decoy)
    drawn = torch.cat([control.decoys for control in controls]).T.cov()
    assert (drawn - covariance).norm() < 0.06 * covariance.norm()


def test_controls_are_the_same_edits_in_stretched_coordinates(parts):
    _, sae, state, z, features = parts
    edit, root = Edit(features, torch.tensor([3.0, -2.0])), random(WIDTH, 2 * WIDTH, seed=5)
    amounts, stretch = edit.amounts(state, z[..., features]), torch.logspace(-2, 2, WIDTH)
    (plain,) = random_controls(edit, root @ root.T, 1, seed=0)
    (stretched,) = random_controls(edit, (root @ root.T) * stretch.outer(stretch), 1, seed=0)
    torch.testing.assert_close(
        stretched.shift(amounts, sae.decoder * stretch) / stretch,
        plain.shift(amounts, sae.decoder),
        rtol=1e-3,
        atol=1e-3,
    )


def test_the_screen_equals_finite_differences(parts):
    model, sae, state, z, _ = parts
    genes, step = torch.tensor([0, 3]), 1e-2
    expected = []
    for scales in 1 + step * torch.eye(FEATURES):
        up, down = (by_formula(model, sae, state, z, z * s)[:, genes].mean(1).sum() for s in (scales, 2 - scales))
        expected.append((up - down) / (2 * step))
    torch.testing.assert_close(screen(model, sae, state, genes).float(), torch.stack(expected), atol=2e-3, rtol=1e-2)


def test_own_gene_slopes_are_exact_where_tokens_do_not_interact(parts):
    _, sae, state, z, features = parts
    model, new_z = Mixer(mixing=0), z.clone()
    new_z[..., features[0]] *= 1.001
    expected = (by_formula(model, sae, state, z, new_z) - model.decode(state)) / 0.001
    found = own_gene_slopes(model, sae, state, seed=0).of(features[:1], FEATURES)[..., 0]
    torch.testing.assert_close(found, expected, atol=3e-3, rtol=2e-2)


def test_moments_add_up_over_batches():
    baseline, steered = random(10, 4, seed=0).abs(), random(10, 4, seed=1).abs()
    strata, totals = np.array([0, 5, 5, -1, 0, 5, 0, 0, 5, -1]), np.arange(10.0) + 100
    moments = Moments()
    for part in (np.s_[:3], np.s_[3:4], np.s_[4:]):
        moments += Baseline(baseline[part], strata[part], totals[part]).moments(steered[part].clone())
    assert moments.cells == {0: 4, 5: 4}
    before, after = baseline.numpy()[strata == 5], steered.numpy()[strata == 5]
    counts = np.expm1(after) / np.expm1(after).sum(1, keepdims=True) * totals[strata == 5, None]
    expected = {BASELINE: before, CHANGE: after - before, CHANGE_SQUARED: (after - before) ** 2, STEERED_COUNTS: counts}
    for quantity, values in expected.items():
        np.testing.assert_allclose(moments.sums[5][quantity], values.sum(0), rtol=1e-5)


def test_a_small_spread_survives_float32():
    steered, strata = 3 + 1e-3 * random(300, 4, seed=0), np.arange(300) % 2
    steered[1::2] *= 1e-3
    sums = Baseline(torch.zeros(300, 4), strata).moments(steered.clone()).sums
    for stratum in (0, 1):
        variance = sums[stratum][CHANGE_SQUARED] / 150 - (sums[stratum][CHANGE] / 150) ** 2
        np.testing.assert_allclose(variance, steered[stratum::2].double().var(0, correction=0), rtol=1e-4)


def test_a_sketch_keeps_distances_whatever_the_order_of_genes():
    points, genes = random(50, 2000, seed=0), np.arange(2000)
    sketched = points @ sketch_matrix(genes)
    assert abs((torch.pdist(sketched) / torch.pdist(points)).median() - 1) < 0.05
    torch.testing.assert_close(points.flip(1) @ sketch_matrix(genes[::-1]), sketched, atol=1e-4, rtol=0)


def test_batches_shrink_when_memory_runs_out():
    def work(cells):
        if cells.stop - cells.start > limit:
            raise torch.OutOfMemoryError
        return list(range(cells.start, cells.stop))

    batcher, limit = Batcher(Mixer(), torch.device("cpu"), 16), 5
    assert [cell for done in batcher.map(work, 21) for cell in done] == list(range(21))
    assert batcher.size == 4
    limit = 0
    with pytest.raises(MemoryError, match="One cell"):
        list(batcher.map(work, 3))
