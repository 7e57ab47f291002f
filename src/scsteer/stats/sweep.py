"""What a sweep says about a programme."""

import numpy as np
import pandas as pd

from scsteer._constants import SIGNIFICANCE

USABLE_DISTANCE = 2.0
"""How many times as far from real cells the steered cells may be as they were before."""


def verdict(programme: pd.DataFrame, neutral: float, *, any_significant_gene: bool) -> str:
    """Activator, repressor, inert or mixed, from one term's rows (`alpha`, `direction`, `pval_adj`).

    Each alpha votes for the direction in which the term is more strongly enriched.
    """
    if not any_significant_gene:
        return "inert"
    enriched = programme[programme["pval_adj"] < SIGNIFICANCE].sort_values("pval_adj").drop_duplicates("alpha")
    votes = np.where(enriched["direction"] == "up", 1, -1)
    above, below = (np.sign(votes[side].sum()) for side in (enriched["alpha"] > neutral, enriched["alpha"] < neutral))
    return {(1, -1): "activator", (-1, 1): "repressor"}.get((above, below), "mixed")


def symmetry(effects: dict[float, np.ndarray], neutral: float) -> float:
    """1 if the nearest alphas at equal distances from `neutral` have opposite effects; NaN with no such pair."""
    for high in sorted(alpha for alpha in effects if alpha > neutral):
        for low in effects:
            if np.isclose(high - neutral, neutral - low) and effects[high].std() and effects[low].std():
                return float(np.corrcoef(effects[high], -effects[low])[0, 1])
    return float("nan")


def mirrored_terms(terms: pd.DataFrame, alphas: np.ndarray, neutral: float) -> pd.DataFrame:
    """The study's comparison: the terms among genes up at alpha against those among genes down at -alpha."""
    enriched = terms[terms["pval_adj"] < SIGNIFICANCE]

    def found(alpha: float, direction: str) -> set[str]:
        return set(enriched.loc[(enriched["alpha"] == alpha) & (enriched["direction"] == direction), "term_id"])

    rows = []
    for alpha in alphas[(alphas > neutral) & np.isin(-alphas, alphas)]:
        up, down = found(alpha, "up"), found(-alpha, "down")
        rows.append((alpha, len(up), len(down), len(up & down), len(up & down) / max(len(up | down), 1)))
    return pd.DataFrame(rows, columns=["alpha", "n_up", "n_down", "n_shared", "jaccard"], dtype=float)


def usable_range(alphas: np.ndarray, usable: np.ndarray, neutral: float) -> np.ndarray:
    """The alphas that can be reached from `neutral` without passing one that is not usable."""
    lowest = alphas[~usable & (alphas <= neutral)].max(initial=-np.inf)
    highest = alphas[~usable & (alphas >= neutral)].min(initial=np.inf)
    return alphas[usable & (alphas > lowest) & (alphas < highest)]


def distance_from_probe(alphas: np.ndarray, neutral: float) -> np.ndarray:
    """A sweep's controls run at the alpha nearest to one step above neutral."""
    return np.where(alphas == neutral, np.inf, np.abs(alphas - neutral - 1))
