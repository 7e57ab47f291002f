"""A user's trained scVI model, decoded from the posterior mean."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from scsteer.models.backbone import Backbone, Batch, State


class ScVI(Backbone):
    """A trained `scvi.model.SCVI`. Block 0 is the latent mean, and block 1 the decoder's last hidden layer.

    It works on a copy of the layers that lead to expression, so the model itself is never changed, and nothing is
    sampled. Labels, library sizes and size factors do not enter those layers, so their columns are not needed.
    """

    name = "scVI"
    n_blocks = 2
    batch_size = 512

    def __init__(self, model: Any) -> None:
        super().__init__()
        _check_usable(model)
        module, setup = model.module, model.registry["setup_args"]
        self.genes = [str(gene) for gene in model.get_state_registry("X")["column_names"]]
        self.layer = setup.get("layer") or "X"
        self.batch_key = setup.get("batch_key")
        self.categorical_keys = list(setup.get("categorical_covariate_keys") or ())
        self.continuous_keys = list(setup.get("continuous_covariate_keys") or ())
        categories = dict(model.get_state_registry("extra_categorical_covs").get("mappings", {}))
        if self.batch_key is not None:
            categories[self.batch_key] = model.get_state_registry("batch")["categorical_mapping"]
        self.covariates = {key: [str(name) for name in names] for key, names in categories.items()}
        self.covariates |= dict.fromkeys(self.continuous_keys)
        if module.use_size_factor_key:  # such a model's scale does not sum to 1
            self.output = "log1p of counts per 10,000 units of scVI's size factor"

        self.log_counts, self.encode_covariates = module.log_variational, module.encode_covariates
        self.simplex = module.latent_distribution == "ln"
        self.to_hidden, self.to_mean = deepcopy(module.z_encoder.encoder), deepcopy(module.z_encoder.mean_encoder)
        self.from_latent, self.to_scale = deepcopy(module.decoder.px_decoder), deepcopy(module.decoder.px_scale_decoder)
        embedded = module.batch_representation == "embedding"
        self.batch_embedding = deepcopy(module.get_embedding("batch")) if embedded else None
        self.requires_grad_(requires_grad=False).eval().to("cpu", torch.float32)

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.to_mean.out_features if self.block == 0 else self.to_scale[0].in_features

    def encode(self, batch: Batch) -> State:
        numbers, codes = self._conditions(batch)
        inputs = batch.counts.log1p() if self.log_counts else batch.counts
        hidden = self.to_hidden(*_joined(inputs, numbers, codes)) if self.encode_covariates else self.to_hidden(inputs)
        latent = self.to_mean(hidden).softmax(-1) if self.simplex else self.to_mean(hidden)
        if self.block == 0:
            return State.of_cells(latent, numbers=numbers, codes=codes)
        return State.of_cells(self.from_latent(*_joined(latent, numbers, codes)))

    def decode(self, state: State) -> Tensor:
        hidden = state.hidden[:, 0]
        if self.block == 0:
            hidden = self.from_latent(*_joined(hidden, **state.context))
        return torch.log1p(1e4 * self.to_scale(hidden))

    def _conditions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The cells' numeric and categorical covariates, each (cells, some), in scVI's order."""
        zeros = torch.zeros_like(batch.counts[:, 0], dtype=torch.int64)
        batches = zeros if self.batch_key is None else batch.covariates[self.batch_key]
        numbers = [batch.counts[:, :0], *(batch.covariates[key][:, None] for key in self.continuous_keys)]
        codes = torch.stack([batches, *(batch.covariates[key] for key in self.categorical_keys)], dim=1)
        if self.batch_embedding is None:
            return torch.cat(numbers, dim=1), codes
        return torch.cat([*numbers, self.batch_embedding(batches)], dim=1), codes[:, 1:]


def _joined(inputs: Tensor, numbers: Tensor, codes: Tensor) -> tuple[Tensor, ...]:
    """The arguments of scVI's fully connected layers."""
    return torch.cat([inputs, numbers], dim=1), *codes[..., None].unbind(1)


def _check_usable(model: Any) -> None:
    # Classes are known by name, because importing scvi takes seconds.
    is_scvi = any(base.__name__ == "SCVI" and base.__module__.startswith("scvi.") for base in type(model).__mro__)
    if is_scvi and not model.is_trained:
        raise ValueError("This scVI model is not trained: call its train() first.")
    if not is_scvi or type(model.module).__name__ != "VAE":
        raise TypeError(
            f"Of scvi-tools' models, scsteer steers scvi.model.SCVI, not {type(model).__name__}. "
            "To bring another, subclass scsteer.models.Backbone."
        )
    if model.module.minified_data_type is not None:
        raise ValueError(
            "This scVI model is minified, so it no longer encodes counts. "
            "Load it with the full data: scvi.model.SCVI.load(folder, adata=adata)."
        )
    if "setup_args" not in getattr(model, "registry_", {}):
        raise ValueError("This scVI model does not know its genes. Train one after scvi.model.SCVI.setup_anndata.")
