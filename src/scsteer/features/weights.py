"""A fit's model and autoencoder, from live objects to stored ones and back."""

import numpy as np
import torch

from scsteer._arguments import Compute
from scsteer._messages import hint, warn
from scsteer.data.checksums import recorded_counts
from scsteer.data.counts import Counts, find_counts
from scsteer.data.genes import read_genes
from scsteer.data.target import Target
from scsteer.features.fit import Fit, StoredModel, StoredSAE
from scsteer.models.backbone import Backbone
from scsteer.models.local import LocalModel
from scsteer.models.registry import as_backbone, from_source
from scsteer.runner import Runner
from scsteer.sae.autoencoder import SAE

_CHECKED_CELLS = 256


def describe_model(model: Backbone) -> StoredModel:
    entry: StoredModel = {
        "name": model.name,
        "block": model.block,
        "output": model.output,
        "gene_tokens": model.gene_tokens,
        "fingerprint": model.fingerprint(),
        "source": dict(model.source) if model.source else None,
    }
    if isinstance(model, LocalModel):
        entry["genes"] = np.array(model.genes, dtype=object)
        entry["weights"] = {name: weight.detach().cpu().numpy() for name, weight in model.weights.items()}
        for column, batches in model.covariates.items():
            entry["batch_key"], entry["batches"] = column, np.array(batches, dtype=object)
    return entry


def restore_model(entry: StoredModel, given: object = None) -> Backbone:
    """The model that `entry` describes. One that the user has `given` is used if it is that very model."""
    if "weights" in entry and (given is None or given == "local"):
        weights = {name: torch.tensor(weight) for name, weight in entry["weights"].items()}
        covariates = {entry["batch_key"]: list(entry["batches"])} if "batch_key" in entry else {}
        return LocalModel(list(entry["genes"]), weights, covariates).cut(entry["block"])
    if given is not None:
        model = as_backbone(given)
    elif entry["source"] is not None:
        model = from_source(entry["source"])
    else:
        raise ValueError(
            f"These features belong to your own model ({entry['name']}), which is not stored: pass it as model=."
        )
    if model.fingerprint() != entry["fingerprint"]:
        raise ValueError(
            f"These features were learned on other weights or genes than this {model.name} has. Pass the original "
            f"{entry['name']} as model=, or run ss.tl.learn_features again."
        )
    return model.cut(entry["block"])


def describe_sae(sae: SAE, typical: np.ndarray) -> StoredSAE:
    tensors = {name: tensor.cpu().numpy() for name, tensor in sae.tensors().items()}
    return {**tensors, "k": sae.k, "relu": sae.relu, "row_norm": sae.row_norm, "typical": typical}  # type: ignore[typeddict-item]


def restore_sae(entry: StoredSAE) -> SAE:
    return SAE(
        encoder=torch.tensor(entry["encoder"]),
        encoder_bias=torch.tensor(entry["encoder_bias"]),
        decoder=torch.tensor(entry["decoder"]),
        decoder_bias=torch.tensor(entry["decoder_bias"]),
        k=int(entry["k"]),
        relu=bool(entry["relu"]),
        row_norm=entry["row_norm"],  # type: ignore[arg-type]
        threshold=torch.tensor(entry["threshold"]) if "threshold" in entry else None,
    )


def resume(target: Target, fit: Fit, layer: str | None, gene_symbols: str | None, compute: Compute) -> Runner:
    """The fit's model on the object's cells, with the fit's counts and gene names unless others are named."""
    target.check_writable()
    if layer is None:
        rows = np.unique(np.linspace(0, target.adata.n_obs - 1, _CHECKED_CELLS).astype(np.int64))
        counts, same = recorded_counts(target.adata, fit.params["layer"], fit.counts, rows)
    else:
        counts, same = find_counts(target.adata, layer), None
    if same is False:
        warn(
            f"The counts in {counts.origin} have changed since these cells' features were scored, and are used as they "
            "are now. If that is meant, score them again with ss.tl.load_features(adata, adata). If not, restore them."
        )
    return runner_on(target, fit, counts, gene_symbols, compute)


def runner_on(target: Target, fit: Fit, counts: Counts, gene_symbols: str | None, compute: Compute) -> Runner:
    hint("Counts are from %s.", counts.origin, verbosity=2 if counts.origin == fit.params["counts"] else 1)
    genes = read_genes(counts.var, gene_symbols or fit.params["gene_symbols"])
    runner = Runner.of(target, counts, genes, restore_model(fit.model, compute.get("model")), compute)
    n_genes, n_present = len(fit.background), np.isin(fit.background.positions, runner.modelled.positions).sum()
    if n_present < 0.02 * n_genes:
        raise ValueError(
            f"Only {n_present} of the {n_genes} genes that the features were learned on are in this object. Name the "
            "column of symbols with gene_symbols=, or run ss.tl.learn_features again."
        )
    if n_present < n_genes:
        warn(
            f"{n_genes - n_present} of the {n_genes} genes that the features were learned on are gone, and the model "
            "reads them as zero. Keep all genes in .raw, or run ss.tl.learn_features again."
        )
    return runner
