"""The study's four experiments on PBMC3k, by its exact procedure, each "reproduced" or "not reproduced".

    python benchmarks/study.py                        # AIDO.Cell-100M: needs its weights and a GPU
    python benchmarks/study.py --model local --seeds 0 1 2 3 4

The study steers a component's representative (its annotated feature with the fewest terms), with no effect threshold.
`--choice best` takes scsteer's first feature for the term, with its default threshold, in their place.
"""

import argparse
import warnings

import anndata as ad
from common import B_CELL_TERMS, CD4, VIRAL_TERM, add_pbmc3k
from untrained import with_untrained

import scsteer as ss

NEUTROPHIL = "neutrophil chemotaxis"


def chosen_feature(adata, term, choice):
    """The best match among all features, or among the components' representatives."""
    table = ss.get.features(adata, term=term, groupby="cell_type")
    if choice == "best":
        return table.iloc[0]
    return table[table["representative"]].iloc[0]


def both_ways(adata, terms, limit, choice):
    feature = chosen_feature(adata, terms[0], choice)
    ss.tl.sweep(adata, feature.name, term=terms[0], min_effect=0.01 if choice == "best" else 0)
    table, summary = ss.get.terms(adata, "sweep"), ss.get.summary(adata, "sweep")
    pvals = table.set_index(["alpha", "direction", "term"])["pval_adj"]
    worst = max(pvals.get((*side, term), 1.0) for side in [(2, "up"), (-2, "down")] for term in terms)
    facts = (
        f"feature {feature.name} ({feature['label']}; {feature['groups']}), worst adjusted p "
        f"{worst:.0e}, {summary['behaviour']}, control p {summary['pval_control']:.2f}"
    )
    # The study had no controls, so its verdict is the direction alone.
    return worst < limit and summary["behaviour"] in ("activator", "unspecific"), facts, feature


def findings(adata, choice):
    holds, facts, _ = both_ways(adata, [VIRAL_TERM], 1e-6, choice)
    raised = set(ss.get.genes(adata, "sweep").query("alpha == 2 and significant and effect > 0")["gene"])
    moved = sorted(raised & {"RSAD2", "IFIT1", "IFIT2", "IFIT3"})
    yield (
        "viral defence",
        holds and len(moved) == 4,
        f"{facts}, raises {','.join(moved) or 'none of RSAD2 and IFIT1-3'}",
    )
    yield "B-cell identity", *both_ways(adata, B_CELL_TERMS, 0.01, choice)[:2]
    holds, facts, feature = both_ways(adata, [NEUTROPHIL], 0.01, choice)
    yield "neutrophil", holds, f"{facts}, polysemantic: {feature['polysemantic']} ({feature['programmes']})"
    ss.tl.steer_towards(adata, "cell_type", CD4, "CD8 T", mode="scale", max_features=51, out=None, n_controls=0)
    closer = ss.get.summary(adata)["fraction_closer"]
    yield "CD4 to CD8", closer >= 0.81, f"{closer:.0%} of held-out cells end nearer, by scaling 51 features"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_pbmc3k(parser)
    parser.add_argument("--model", default="aido-cell-100m")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--choice", choices=["representative", "best"], nargs="+", default=["representative"])
    parser.add_argument("--edge-threshold", type=float, default=0.2, help="of the feature graph; the study's is 0.2")
    parser.add_argument("--untrained", action="store_true", help="also with random directions; for the local model")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "At this alpha")
    for seed in arguments.seeds:
        adata = ad.read_h5ad(arguments.pbmc3k)
        ss.tl.learn_features(adata, arguments.model, rng=seed)
        ss.tl.annotate_features(adata, edge_threshold=arguments.edge_threshold)
        fit, table = adata.uns["scsteer"]["fit"], ss.get.features(adata)
        print(
            f"\n{arguments.model}, seed {seed}: {len(table)} features, {fit['n_dead']} dead, "
            f"{(table['n_terms'] > 0).mean():.0%} with a term, {table['component'].max() + 1} components; variance "
            f"explained {fit['variance_explained']:.3f}; output against observed r = {fit['output_correlation']:.2f}"
        )
        runs = [(choice, adata, choice) for choice in arguments.choice]
        if arguments.untrained:
            runs.append(("untrained", with_untrained(adata, seed), "best"))
        for title, fitted, choice in runs:
            for name, holds, facts in findings(fitted, choice):
                print(f"  [{title}] {name}: {'reproduced' if holds else 'not reproduced'}: {facts}", flush=True)
