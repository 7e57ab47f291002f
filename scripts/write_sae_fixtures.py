"""Write tests/sae/fixtures: tiny autoencoders saved by SAELens and sparsify, each beside that library's own output.

Run it in an environment of its own: pip install sae-lens==6.61.5 eai-sparsify==1.3.3
"""

import shutil
from pathlib import Path

import torch
from sae_lens import JumpReLUSAE, JumpReLUSAEConfig, TopKSAE, TopKSAEConfig, TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.training.activation_scaler import ActivationScaler
from safetensors.torch import save_file
from sparsify import SparseCoder, SparseCoderConfig

FIXTURES = Path(__file__).parents[1] / "tests" / "sae" / "fixtures"
WIDTH, N_FEATURES, K = 6, 12, 5


def hidden_states(n_rows: int = 10) -> torch.Tensor:
    return torch.randn(n_rows, WIDTH) * torch.linspace(0.5, 3, WIDTH) + 1


def randomise(sae: torch.nn.Module) -> None:
    """Biases that matter, decoder rows of unequal length, and some negative entries among the k largest."""
    for parameter in sae.parameters():
        parameter.normal_()


def write_output(folder: Path, hidden: torch.Tensor, code: torch.Tensor, reconstruction: torch.Tensor) -> None:
    save_file({"hidden": hidden, "code": code, "reconstruction": reconstruction}, folder / "output.safetensors")


def write_saelens(name: str, *, training: bool = False, export: bool = False, **options: object) -> None:
    kind, config = (TopKTrainingSAE, TopKTrainingSAEConfig) if training else (TopKSAE, TopKSAEConfig)
    sae, scaler = kind(config(d_in=WIDTH, d_sae=N_FEATURES, k=K, **options)), ActivationScaler()
    randomise(sae)
    folder = FIXTURES / f"saelens-{name}"
    (sae.save_inference_model if export else sae.save_model)(folder)
    estimators = {
        "expected_average_only_in": scaler.estimate_scaling_factor,
        "covariance_whitening": scaler.estimate_whitening,
    }
    if estimate := estimators.get(sae.cfg.normalize_activations):
        estimate(WIDTH, iter([hidden_states(200)]), 1)
        scaler.save(str(folder / "activation_scaler.json"))
    hidden = hidden_states()
    code = sae.encode(scaler.scale(hidden))
    write_output(folder, hidden, code, scaler.unscale(sae.decode(code)))


def write_sparsify(name: str, **options: object) -> None:
    sae = SparseCoder(WIDTH, SparseCoderConfig(k=K, **options))
    randomise(sae)
    folder = FIXTURES / f"sparsify-{name}"
    sae.save_to_disk(folder)
    hidden = hidden_states()
    result = sae(hidden)
    code = torch.zeros(len(hidden), sae.num_latents).scatter(1, result.latent_indices, result.latent_acts)
    write_output(folder, hidden, code, result.sae_out)


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(FIXTURES, ignore_errors=True)
    write_saelens("plain")
    write_saelens("no-input-bias", apply_b_dec_to_input=False)
    write_saelens("training", training=True)
    write_saelens("exported", training=True, export=True)
    write_saelens("scaled", training=True, normalize_activations="expected_average_only_in")
    write_saelens("whitened", training=True, normalize_activations="covariance_whitening")
    write_saelens("layer-norm", normalize_activations="layer_norm")
    write_saelens("constant-norm", normalize_activations="constant_norm_rescale")
    write_sparsify("plain", expansion_factor=2)
    JumpReLUSAE(JumpReLUSAEConfig(d_in=WIDTH, d_sae=N_FEATURES)).save_model(FIXTURES / "saelens-jumprelu")
    skip = SparseCoder(WIDTH, SparseCoderConfig(num_latents=N_FEATURES, k=K, skip_connection=True))
    skip.save_to_disk(FIXTURES / "sparsify-skip")


if __name__ == "__main__":
    main()
