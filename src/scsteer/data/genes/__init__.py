"""Genes: what each column is called, and which column is a given gene."""

from scsteer.data.genes.index import GeneIndex
from scsteer.data.genes.names import read_genes

__all__ = ["GeneIndex", "read_genes"]
