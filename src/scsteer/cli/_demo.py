"""The study's two experiments, on the bundled cells."""

from argparse import Namespace
from textwrap import fill, indent

import pandas as pd
from anndata import AnnData

import scsteer as ss
from scsteer._messages import logger
from scsteer.cli._findings import outcome
from scsteer.cli._outputs import Folder, aligned, check_places

_ALPHA = 2
_TITLE = "Blood cells with and without interferon β (Kang et al. 2018)"
# Each one's title, its keys, and the terms that the study reports, of which the first finds the feature.
_EXPERIMENTS = (
    ("Viral defence", "steered", "sweep", ["defense response to virus"]),
    (
        "B-cell identity",
        "b_cell",
        "b_cell_sweep",
        ["B cell receptor signaling pathway", "B cell activation", "regulation of B cell proliferation"],
    ),
)
_CAVEAT = (
    "The model is a small network fitted to these cells, not a foundation model, and the effects are its predictions, "
    "not measurements. The control p-value is the share of random directions that move the term as much."
)


def demo(args: Namespace) -> None:
    keys = [key for _, *pair, _ in _EXPERIMENTS for key in pair]
    folder = None if args.output is None else Folder(args.output, keys)
    check_places(folder.paths if folder else [], [])
    adata, options = ss.datasets.ifn_pbmc(), {"device": args.device, "rng": args.seed}
    logger.info("Learning features on %s blood cells (Kang et al. 2018).", f"{adata.n_obs:,}")
    ss.tl.learn_features(adata, **options)
    for _, key, sweep_key, terms in _EXPERIMENTS:
        ss.tl.sweep(adata, terms[0], key_added=sweep_key, **options)
        out = "memory" if folder and key == "steered" else None
        ss.tl.steer_feature(adata, terms[0], _ALPHA, out=out, key_added=key, **options)
    if folder:
        ss.tl.rank_features(adata, "condition", "ctrl", groupby="cell_type", **options)
        folder.write(adata, keys, ss.get.features(adata, groupby="cell_type"), args.mod, title=_TITLE)
    for title, _, sweep_key, terms in _EXPERIMENTS:
        print(_findings(adata, title, sweep_key, terms), end="\n\n")
    print(fill(_CAVEAT, 100))
    print(f"Open {folder.report} to explore." if folder else "Add -o DIR for the tables and a report to explore.")


def _findings(adata: AnnData, title: str, sweep_key: str, terms: list[str]) -> str:
    swept, genes, enriched = (get(adata, sweep_key) for get in (ss.get.summary, ss.get.genes, ss.get.terms))
    (feature,) = swept["features"]
    lines = [
        f"{title}: feature {feature} ({swept['labels'][0]})",
        f"  Its genes: {', '.join(ss.get.features(adata).loc[feature, 'genes'].split(',')[:8])}",
    ]
    table = pd.DataFrame({"term": terms})
    for alpha, direction in ((_ALPHA, "up"), (-_ALPHA, "down")):
        moved = genes[genes["alpha"] == alpha].sort_values("effect", ascending=direction == "down")
        lines.append(f"  Most {direction} at alpha {alpha}: {', '.join(moved['gene'].head(8))}")
        found = enriched[(enriched["alpha"] == alpha) & (enriched["direction"] == direction)]
        table[f"adj. p, {direction} at {alpha}"] = (
            found.set_index("term")["pval_adj"].reindex(terms, fill_value=1.0).to_numpy()
        )
    lines += ["  " + line for line in aligned(table).splitlines()]
    lines.append(indent(fill(outcome(swept), 98), "  "))
    return "\n".join(lines)
