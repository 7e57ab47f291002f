"""Draws the README's figure, as its example does."""

from pathlib import Path

import scsteer as ss

adata = ss.datasets.ifn_pbmc()
ss.tl.learn_features(adata)
ss.tl.rank_features(adata, "condition", reference="ctrl", groupby="cell_type")
axes = ss.pl.ranked_features(adata, group="CD4 T", show=False)
axes.figure.savefig(Path(__file__).parents[1] / "docs" / "_static" / "ranked-features.png", dpi=110)
