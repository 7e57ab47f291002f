"""Tests of steered against baseline. Each returns a row for each gene, with `score` and `pval`."""

import inspect
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from scsteer._constants import SIGNIFICANCE
from scsteer._messages import require

# One count in a million, so that a gene that is all but absent has no huge fold change.
_PSEUDOCOUNT = 0.01


def paired_test(n: int, sums: np.ndarray, squares: np.ndarray) -> pd.DataFrame:
    """The paired t-test, from the sum and the sum of squares of `n` differences."""
    if n < 2:
        return pd.DataFrame({"score": np.zeros(len(sums)), "pval": 1.0})
    mean = sums / n
    # Differences come in float32, so a spread below its resolution means nothing; the floor keeps scores finite.
    variance = np.maximum((squares - sums * mean) / (n - 1), (1e-7 * mean) ** 2 + 1e-300)
    score = mean / np.sqrt(variance / n)
    return pd.DataFrame({"score": score, "pval": 2 * stdtr(n - 1, -np.abs(score))})


def scanpy_test(baseline: np.ndarray, steered: np.ndarray, method: Any) -> pd.DataFrame:
    """An unpaired test of the cells' values, by scanpy's `rank_genes_groups`."""
    if len(baseline) < 2:
        return pd.DataFrame({"score": np.zeros(baseline.shape[1]), "pval": 1.0})
    import scanpy as sc

    both = sc.AnnData(np.concatenate([baseline, steered]))
    both.obs["steering"] = pd.Categorical(np.repeat(["baseline", "steered"], len(baseline)))
    settings = {"tie_correct": False, "mean_in_log_space": True}
    known = inspect.signature(sc.tl.rank_genes_groups).parameters
    # Its fold changes are not used, and warn on the negative values that a model may give.
    with np.errstate(all="ignore"):
        sc.tl.rank_genes_groups(
            both,
            "steering",
            groups=["steered"],
            reference="baseline",
            method=method,
            **{name: value for name, value in settings.items() if name in known},
        )
    ranked = {name: both.uns["rank_genes_groups"][name]["steered"] for name in ("names", "scores", "pvals")}
    order = np.argsort(ranked["names"].astype(int))
    table = pd.DataFrame({"score": ranked["scores"][order].astype(float), "pval": ranked["pvals"][order]})
    return table.fillna({"score": 0.0, "pval": 1.0})


def deseq2_test(
    counts: np.ndarray, treated: np.ndarray, pairs: np.ndarray | None, *, lfc_null: float, n_cpus: int
) -> pd.DataFrame:
    """The test of pydeseq2 on pseudobulk `counts` (samples, genes), within `pairs` if there are any.

    Adds its `logfoldchange`. A gene with under ten counts in all is not tested.
    """
    # Importing pydeseq2 would otherwise switch off every FutureWarning for good.
    with warnings.catch_warnings():
        require("pydeseq2", 'The method "deseq2"', "pydeseq2")
        from pydeseq2.dds import DeseqDataSet
        from pydeseq2.default_inference import DefaultInference
        from pydeseq2.ds import DeseqStats

    counts = np.rint(counts).astype(np.int64)
    tested = np.flatnonzero(counts.sum(0) >= 10)
    table = pd.DataFrame({"score": np.zeros(counts.shape[1]), "pval": 1.0, "logfoldchange": 0.0})
    if not len(tested):
        return table
    samples = [f"s{i}" for i in range(len(counts))]
    metadata = pd.DataFrame({"condition": np.where(treated, "treated", "reference")}, index=samples)
    if pairs is not None:
        metadata["pair"] = [f"p{pair}" for pair in pairs]
    inference = DefaultInference(n_cpus=n_cpus)
    threshold = {"lfc_null": lfc_null, "alt_hypothesis": "greaterAbs"} if lfc_null else {}
    # Predicted pairs have no noise, and pydeseq2 warns at length as their dispersions reach its floor.
    with warnings.catch_warnings(action="ignore"):
        data = DeseqDataSet(
            counts=pd.DataFrame(counts[:, tested], index=samples, columns=tested.astype(str)),
            metadata=metadata,
            design="~condition" if pairs is None else "~pair + condition",
            refit_cooks=False,
            inference=inference,
            quiet=True,
        )
        data.deseq2()
        contrast = ["condition", "treated", "reference"]
        test = DeseqStats(data, contrast, independent_filter=False, inference=inference, quiet=True, **threshold)
        test.summary()
    found = test.results_df[["stat", "pvalue", "log2FoldChange"]].fillna({"pvalue": 1.0}).fillna(0.0)
    table.iloc[tested] = found.to_numpy(float)
    return table


def log_fold_change(baseline: np.ndarray, steered: np.ndarray) -> np.ndarray:
    """The log2 ratio of mean log1p expressions, back on the count scale."""
    before, after = (np.expm1(np.clip(mean, 0, 50)) + _PSEUDOCOUNT for mean in (baseline, steered))
    return np.log2(after / before)


def called(table: pd.DataFrame, min_effect: float) -> pd.DataFrame:
    """The table with Bonferroni's `pval_adj`, and the call `significant`."""
    adjusted = np.minimum(table["pval"] * len(table), 1.0)
    return table.assign(
        pval_adj=adjusted, significant=(adjusted < SIGNIFICANCE) & (table["effect"].abs() >= min_effect)
    )


def control_pvalues(effects: np.ndarray) -> np.ndarray:
    """How often the controls' effects (rows 1 on) are as large as the real one (row 0), in either direction."""
    return (np.abs(effects) >= np.abs(effects[0])).mean(0)
