"""Finding features: by number, by label, and by how well they match a term or a gene."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer._arguments import Compute
from scsteer._messages import hint, warn
from scsteer.data.target import Target
from scsteer.features.activity import activations_among
from scsteer.features.fit import Fit, unpadded
from scsteer.genesets import GeneSets
from scsteer.genesets.names import CATALOGUES
from scsteer.stats.enrichment import over_representation
from scsteer.stats.features import MAX_GENES, STABLE

_WEAK_MATCH = 1e-3
_RARE = 0.05


def find_features(
    target: Target, fit: Fit, names: Sequence[object], chosen: np.ndarray | None = None, compute: Compute | None = None
) -> tuple[np.ndarray, list[str]]:
    """The features that numbers, labels and terms name, and the terms taken. A term looks in the `chosen` cells."""
    features, terms = list(names), []
    by_label = {_plain(label): feature for feature, label in enumerate(fit.labels)}
    for place, name in enumerate(names):
        if isinstance(name, str) and _plain(name) in by_label:
            features[place] = by_label[_plain(name)]
        elif isinstance(name, str):
            _check_is_a_term(fit, name)
            here = None if chosen is None or chosen.all() else activations_among(target, fit, chosen, compute or {})
            best = by_term(fit, name, here).iloc[0]
            features[place] = int(best.name)
            terms.append(best["matched_term"])
            doubt = " It is not stable." if fit.identity["stability"][best.name] < STABLE else ""
            hint("Feature %d (%s) matches %r best.%s", best.name, fit.labels[best.name], terms[-1], doubt)
    return fit.check_features(features), terms


def _plain(label: str) -> tuple[str, ...]:
    return tuple(label.casefold().replace(",", " ").split())


def _check_is_a_term(fit: Fit, text: str) -> None:
    """A regulon may bear a gene's name. Anything else that is spelt as genes is meant as genes."""
    if fit.gene_sets is not None and len(fit.gene_sets.named(text)):
        return
    if text.strip().isdecimal():
        raise TypeError(f"A feature's number is a whole number, not the text {text!r}.")
    words, catalogue = text.replace(",", " ").split(), CATALOGUES.get(fit.background.species or "")
    known = fit.background.find(words) >= 0
    known |= np.array([catalogue is not None and word.upper() in catalogue.by_symbol for word in words], bool)
    if len(words) == 1 and known.all():
        raise ValueError(
            f"{text!r} is a gene, and scsteer steers features: programmes of many genes that vary together. Removing "
            f"a gene's feature is no knock-out of that gene. ss.get.features(adata, gene={text!r}) lists the features "
            "that have it."
        )
    if len(words) > 1 and known.all():
        shared = [len(set(_plain(label)) & set(_plain(text))) for label in fit.labels]
        nearest = fit.labels[np.argsort(np.negative(shared), kind="stable")[:3]].tolist()
        raise ValueError(
            f"No feature has the label {text!r}. Labels belong to one fit; the nearest here are {nearest}."
        )


def by_term(fit: Fit, text: str, here: sparse.csr_array | None = None) -> pd.DataFrame:
    """Each feature's match to a term, best first; in some cells, if their activations are `here`."""
    if fit.gene_sets is None:
        raise ValueError(
            "These features have no terms: give them some with ss.tl.annotate_features(adata, gene_sets=...)."
        )
    terms = fit.gene_sets.take(fit.gene_sets.find(text))
    matches, pvals = term_matches(fit, terms)
    taken = matches.argmax(1)
    fires, raises, lowers = pvals[:, np.arange(fit.n_features), taken]
    table = pd.DataFrame({"match": matches.max(1), "matched_term": terms.names[taken]})
    table = table.assign(pval_fires=fires, pval_raises=raises, pval_lowers=lowers)
    significant = np.max([fires, raises, lowers], axis=0) <= _WEAK_MATCH
    table, any_clear = _best_first(fit, table, significant, here)
    if not any_clear:
        cells = "These" if here is None else "The chosen"
        warn(f"No feature both fires with {text!r} and moves it clearly. {cells} cells may not vary in that programme.")
    return table


def term_matches(fit: Fit, terms: GeneSets) -> tuple[np.ndarray, np.ndarray]:
    """The matches (features, terms) over the fit's genes, and their p-values for firing, raising and lowering."""
    pvals, lists = np.ones((3, fit.n_features, len(terms))), fit.feature_genes
    for genes, plane in zip((lists["own"], lists["raises"], lists["lowers"]), pvals, strict=True):
        found = over_representation(unpadded(genes), terms)
        plane[found["list"], found["term"]] = found["pval"]
    # The small floor lets evidence of one kind still order the features that lack the others.
    matches = np.cbrt((0.01 - np.log10(np.maximum(pvals, 1e-300))).prod(0))
    if fit.loadings is not None:
        # Lists of genes cannot tell a whole programme from a feature that holds only the last of it.
        effects = np.maximum(sparse.csr_array(fit.loadings @ terms.unweighted.T).toarray() / terms.sizes, 0)
        matches *= np.sqrt(0.01 + 0.99 * effects / max(effects.max(), 1e-30))
    return matches, pvals


def by_gene(fit: Fit, gene: str, here: sparse.csr_array | None = None) -> pd.DataFrame:
    """Each feature's match to a gene, best first."""
    (position,) = fit.background.rows_of(gene, "among those that the model covers and the cells express")
    by_rank = 1 / np.arange(5, 5 + MAX_GENES)
    own, raises = (
        (genes == position) @ by_rank / by_rank[0] for genes in (fit.feature_genes["own"], fit.feature_genes["raises"])
    )
    if not own.any() and not raises.any():
        warn(
            f"No feature has {gene!r} among its genes. ss.tl.screen_features(adata, genes=[{gene!r}]) ranks "
            "them by effect."
        )
    return _best_first(fit, pd.DataFrame({"match": (3 * own + raises) / 4}), own > 0, here)[0]


def _best_first(
    fit: Fit, table: pd.DataFrame, significant: np.ndarray, here: sparse.csr_array | None
) -> tuple[pd.DataFrame, bool]:
    """The table in order, and whether any feature that fires here is a significant match."""
    match = table["match"].to_numpy()
    if here is not None:
        # Scaling does nothing where a feature is silent, however well its genes match.
        level = abs(here).mean(0) / np.maximum(np.abs(fit.sae["typical"]), 1e-30)
        match = match * np.sqrt(level / max(level.max(), 1e-30))
        significant = significant & ((here != 0).mean(0) >= _RARE)
    leading = (fit.identity["stability"] >= STABLE) & significant & (2 * match >= match.max())
    order = np.lexsort((-fit.features["n_cells"].to_numpy(), -match, ~leading))
    return table.assign(match=match).iloc[order], bool(significant.any())
