"""The methods: a paragraph for the fit and for each result, and every parameter behind it."""

import platform
from importlib.metadata import distributions
from typing import Any

from scsteer import __version__
from scsteer.pl._view import feature_names, model_name

_LIBRARIES = ("anndata", "decoupler", "numpy", "pandas", "pydeseq2", "scanpy", "scipy", "torch")
_EDITS = {
    "scale": "multiplied by α",
    "add": "raised by α times its typical value",
    "set": "set to α times its typical value",
}
_TESTS = {
    "paired": "a paired t-test",
    "wilcoxon": "scanpy's Wilcoxon rank-sum test",
    "t-test": "scanpy's t-test",
    "deseq2": "pydeseq2 on paired pseudobulks",
}


def fit_methods(fit: dict[str, Any]) -> dict[str, Any]:
    made = "was fitted to" if fit["verb"] == "learn_features" else "was loaded and applied to"
    limit = f", at most {fit['k']} of them active at once," if fit["k"] < fit["n_features"] else ""
    sentences = [
        f"A sparse autoencoder with {fit['n_features']:,} features{limit} {made} the hidden states "
        f"({model_name(fit)}) of {fit['n_cells_fitted']:,} cells, with scsteer {fit['version']}."
    ]
    if fit["n_stable"] is not None:
        sentences.append(f"{fit['n_stable']:,} features were stable between fits to different parts of the cells.")
    if fit["model"] == "local":
        sentences.append("The local model is a small denoising network that scsteer fitted, not a foundation model.")
    if fit["gene_sets"] is not None:
        sentences.append(
            f"Each feature's genes were tested for enrichment in {fit['gene_sets']} gene sets against the "
            f"{fit['n_genes']:,} genes that are modelled and expressed (one-sided Fisher test, Benjamini–Hochberg "
            "below 0.05)."
        )
    return {"methods": " ".join(sentences), "parameters": _listed(fit)}


def result_methods(params: dict[str, Any], facts: dict[str, Any]) -> dict[str, Any]:
    if params["verb"] == "screen_features":
        sentences = [
            f"The slope of the mean output of {len(params['genes']):,} genes against each feature's α, at α = 1, was "
            f"found by a backward pass through the model ({model_name(params)})."
        ]
    elif params["verb"] == "rank_features":
        sentences = _ranking(params)
    else:
        steered = [_edit(params, facts), *_statistics(params, facts), *_comparison(params)] if facts["features"] else []
        sentences = [*_search(facts), *steered]
    searched: dict[str, Any] = {name: facts[name] for name in ("source", "target", "objective") if name in facts}
    if searched:
        searched["source and target of"] = facts["groupby"]
    return {"methods": " ".join(sentences), "parameters": _listed(params | searched)}


def software() -> str:
    found = {name: each.version for name in _LIBRARIES for each in list(distributions(name=name))[:1]}
    versions = {"scsteer": __version__, "Python": platform.python_version(), **found}
    return "This page was written with " + ", ".join(f"{name} {version}" for name, version in versions.items()) + "."


def _ranking(params: dict[str, Any]) -> list[str]:
    within = "" if params["groupby"] is None else f", within each group of {params['groupby']}"
    test = "a rank-sum test of cells"
    if params["sample_key"] is not None:
        test = f"a t-test of sample means ({params['sample_key']}), paired where samples held both"
    sentences = [
        f"Each feature's activation was compared between each {params['condition_key']} and {params['reference']}"
        f"{within}, by {test}. P-values were adjusted by Benjamini–Hochberg over features, then by Holm over contrasts."
    ]
    if params["explain"]:
        sentences.append(
            "Each contrast's 20 strongest features were steered back to the reference's level one at a time, on a "
            f"sample of cells, for the share of the difference in mean output that went ({model_name(params)})."
        )
    return sentences


def _search(facts: dict[str, Any]) -> list[str]:
    if "source" not in facts or not facts["features"]:
        return [facts["note"]] if "source" in facts else []
    samples = f" of the samples {_text(facts['held_out'])}" if facts["held_out"] else ""
    return [
        f"Features and strengths that move {_text(facts['source'])} to {_text(facts['target'])} ({facts['groupby']}) "
        f"were found by minimising the {facts['objective']} distance, and scored on {facts['n_held_out']:,} held-out "
        f"cells{samples}."
    ]


def _edit(params: dict[str, Any], facts: dict[str, Any]) -> str:
    features = f"feature{'s' * (len(facts['features']) > 1)} {_text(feature_names(facts))}"
    tokens = f" on the tokens of {_text(params['at_genes'])}" if params["at_genes"] else ""
    which = f"{facts['cells']}; " if facts["cells"] else ""
    return (
        f"The activation of {features} was {_EDITS[params['mode']]} (α = {_text(facts['alphas'])}){tokens}, which "
        f"reached {facts['n_reached']:,} of {facts['n_cells']:,} chosen cells ({which}{model_name(params)})."
    )


def _statistics(params: dict[str, Any], facts: dict[str, Any]) -> list[str]:
    if params["method"] is None:
        return ["No genes were tested."]
    by_sample = params["sample_key"] is not None and params["method"] in ("paired", "deseq2")
    units = f"samples ({params['sample_key']})" if by_sample else "cells"
    within = f", within each group of {params['groupby']}" if params["groupby"] is not None else ""
    sentences = [
        f"The model's output ({params['output']}) was compared with its own unsteered output by "
        f"{_TESTS[params['method']]} over {units}{within}. Genes were called at Bonferroni below 0.05 and "
        f"|effect| ≥ {params['min_effect']:g}."
    ]
    if params.get("cells_sampled"):
        sentences.append("The test ran on a sample of the cells, and the effects are of all.")
    if params.get("gene_sets") is not None:
        tested = (
            f"The top {params['n_genes']} genes of each direction were tested for enrichment (one-sided Fisher test)"
            if params["enrichment"] == "ora"
            else f"The effects were scored with decoupler's {params['enrichment']}"
        )
        sentences.append(f"{tested} in {params['gene_sets']} gene sets, with Benjamini–Hochberg correction.")
    if facts["controls"] == "uncontrolled":
        return [*sentences, "The result was not compared with random directions."]
    return [
        *sentences,
        f"The controls were {facts['controls']}, each as long as the edit in the whitened hidden states.",
    ]


def _comparison(params: dict[str, Any]) -> list[str]:
    if (compared := params.get("observed")) is None:
        return []
    return [
        f"The effects were correlated with the measured change in mean log1p of counts per 10,000 against "
        f"{compared['reference']} ({compared['condition_key']})."
    ]


def _listed(params: dict[str, Any]) -> list[tuple[str, str]]:
    return [(name, _text(value)) for name, value in params.items()]


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_text(part)}" for name, part in sorted(value.items()))
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
