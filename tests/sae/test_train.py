import pytest
import torch
from torch.nn.functional import normalize

from scsteer.sae.autoencoder import SAE, strongest
from scsteer.sae.matching import best_correlations
from scsteer.sae.train import Tokens, Trainer, shuffled, train_sae


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def planted_tokens(n_tokens=20_000, width=24, n_atoms=48, active=3):
    random = generator()
    atoms = normalize(torch.randn(n_atoms, width, generator=random))
    picks = torch.rand(n_tokens, n_atoms, generator=random).topk(active).indices
    weights = 0.5 + torch.rand(n_tokens, active, 1, generator=random)
    return atoms, 30 * (atoms[picks] * weights).sum(1) + 100


@pytest.mark.parametrize(("width", "n_features", "k"), [(8, 30, 4), (8, 1024, 8), (128, 1024, 8)])
def test_the_selection_equals_topk(width, n_features, k):
    tokens, encoder, bias = (
        torch.randn(s, generator=generator(i)) for i, s in enumerate([(5000, width), (n_features, width), n_features])
    )
    expected, code = torch.addmm(bias, tokens, encoder.T).topk(k), strongest(tokens, encoder, bias, k)
    torch.testing.assert_close(code.values.sort(descending=True).values, expected.values, atol=1e-4, rtol=0)
    assert torch.equal(code.features.sort().values, expected.indices.sort().values)


def test_sparse_gradients_equal_autograd_on_the_dense_formula():
    tokens = torch.randn(200, 10, generator=generator())
    trainer = Trainer(tokens, 32, 4, 10, generator())
    code = strongest(tokens, trainer.encoder, trainer.encoder_bias, 4)
    _, *gradients = trainer._gradients(tokens, code, tokens, floor=0.0)

    encoder, bias, decoder = (
        w.clone().requires_grad_() for w in (trainer.encoder, trainer.encoder_bias, trainer.decoder)
    )
    pre = tokens @ encoder.T + bias
    z = (pre * (pre >= pre.topk(4).values[:, -1:])).relu()
    expected = torch.autograd.grad((z @ decoder - tokens).square().sum() / 2, (encoder, bias, decoder))
    torch.testing.assert_close(gradients, list(expected), atol=1e-4, rtol=1e-4)


def test_a_planted_dictionary_is_recovered_from_a_stream():
    atoms, tokens = planted_tokens()
    stream = (Tokens(part, torch.arange(1000) < 500, i / 20) for i, part in enumerate(tokens.split(1000)))
    sae, stability = train_sae(stream, 64, 3, steps=1200, batch=256, capacity=4000, seed=0)
    assert ((atoms @ normalize(sae.decoder).T).amax(1) > 0.95).float().mean() > 0.9
    missed = tokens - sae.reconstruct(tokens, sae.encode(tokens))
    assert missed.var(0).sum() < 0.1 * tokens.var(0).sum()
    is_atom = (atoms @ normalize(sae.decoder).T).amax(0) > 0.95
    assert (stability.diff() <= 0).all()
    assert (stability >= 0.75).sum() >= 40
    assert is_atom[stability >= 0.75].float().mean() > 0.95


def test_what_only_one_half_of_the_cells_has_is_not_stable():
    _, tokens = planted_tokens(8000)
    in_first = torch.arange(8000) < 4000
    private = normalize(torch.randn(1, 24, generator=generator(1)))
    tokens[:400] += 60 * private
    sae, stability = train_sae([Tokens(tokens, in_first, 0.0)], 64, 3, steps=600, batch=256, capacity=8000, seed=0)
    likeness, feature = (private @ normalize(sae.decoder).T)[0].max(0)
    assert likeness > 0.95
    assert stability[feature] < 0.75 < stability.median()


def test_best_correlations_equal_the_dense_ones():
    def random_sae(seed):
        weights = torch.randn(40, 10, generator=generator(seed))
        return SAE(weights, torch.zeros(40), weights, torch.zeros(10), 4)

    first, second, tokens = random_sae(1), random_sae(2), torch.randn(3000, 10, generator=generator())
    dense = torch.cat([sae.encode(tokens).of(torch.arange(40), 40) for sae in (first, second)], 1)
    expected = dense.T.corrcoef()[:40, 40:].nan_to_num().amax(1)
    torch.testing.assert_close(best_correlations(first, second, tokens), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("dead_after", "revived"), [(512, True), (10**9, False)])
def test_auxk_revives_dead_features(dead_after, revived):
    _, tokens = planted_tokens()
    trainer = Trainer(tokens, 48, 3, 800, generator())
    trainer.encoder_bias[:16], trainer.dead_after = -0.3, dead_after
    trainer.encoder[:16] *= 0.1
    for step in range(800):
        trainer.step(tokens[step % 70 * 256 :][:256])
    code = trainer.result().encode(tokens)
    n_revived = int((code.features[code.values > 0].unique() < 16).sum())
    assert n_revived >= 14 if revived else n_revived == 0


def test_the_buffer_is_bounded_and_mixes_old_tokens_with_new():
    stream = ((torch.full((100, 1), float(i)), i / 50) for i in range(50))
    pools = [(pool.clone(), share) for pool, share in shuffled(stream, 1000, generator())]
    assert {len(pool) for pool, _ in pools} == {1000}
    assert len(pools[-1][0].unique()) > 20
    assert pools[-1][1] == 1
