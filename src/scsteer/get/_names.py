import numpy as np
import pandas as pd

from scsteer._arguments import Data
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.genesets.names import CATALOGUES
from scsteer.results.result import Result


@shared_parameters
def gene_names(adata: Data, *, mod: str = "rna") -> pd.DataFrame:
    """The genes that the tables cover, with their other names.

    Parameters
    ----------
    {adata, mod}

    Returns
    -------
    Indexed by symbol: its `var_name`, its Ensembl `gene_id` if the data has one, and the `aliases` that it has had,
    with commas between them. Some of those, such as CD20, have named several genes, so the verbs do not match by them.
    """
    genes = Fit.of(Target.of(adata, mod).adata).background
    catalogue = CATALOGUES.get(genes.species or "")
    aliases = ["" if catalogue is None else ",".join(catalogue.other_names(symbol)) for symbol in genes.symbols]
    table = {"var_name": genes.var_names, "gene_id": genes.ids, "aliases": aliases}
    return pd.DataFrame(table, pd.Index(genes.symbols, name="gene"))


@shared_parameters
def gene_sets(adata: Data, key: str | None = None, *, mod: str = "rna") -> pd.DataFrame:
    """The gene sets as they were matched to these genes and tested, as a table that decoupler takes.

    Parameters
    ----------
    {adata}
    key
        A result's `key_added`. By default the sets that annotated the features are given.
    {mod}

    Returns
    -------
    A row for each term (`source`, with its `term_id`) and gene (`target`), and its `weight`.
    """
    target = Target.of(adata, mod)
    collections = [Fit.of(target.adata).gene_sets]
    if key is not None:
        result = Result.of(target, key)
        is_among = result.gene_sets and result.programme and result.programme.ids[0] in result.gene_sets.ids
        collections = [result.gene_sets, None if is_among else result.programme]
    tables = []
    for sets in filter(None, collections):
        terms = np.repeat(np.arange(len(sets)), sets.sizes)
        members = {"target": sets.genes[sets.members.indices], "weight": sets.members.data}
        tables.append(pd.DataFrame({"source": sets.names[terms], "term_id": sets.ids[terms], **members}))
    return (
        pd.concat(tables, ignore_index=True)
        if tables
        else pd.DataFrame(columns=["source", "term_id", "target", "weight"])
    )
