"""Bundled GO terms and gene names, and users' own gene sets."""

from scsteer.genesets.load import GeneSetsSpec, load_gene_sets
from scsteer.genesets.sets import GeneSets

__all__ = ["GeneSets", "GeneSetsSpec", "load_gene_sets"]
