"""Parameter texts that many verbs share."""

import re
from collections.abc import Callable
from inspect import cleandoc
from typing import TypeVar

F = TypeVar("F", bound=Callable)

_TEXTS = {
    "adata": "An AnnData, or a MuData.",
    "mod": "The RNA modality of a MuData.",
    "layer": 'The layer that holds the counts, or `"X"` or `"raw"`. By default they are looked for, and the log '
    "says where they were found.",
    "gene_symbols": "The `var` column that holds gene symbols. By default they are looked for.",
    "model": "The live model, if the features were learned on your own or on one that has moved. It is checked "
    "by fingerprint.",
    "device": 'Such as `"cpu"` or `"cuda:1"`. By default the best that there is.',
    "batch_size": "Cells to run together. By default as many as memory allows. It does not change a cell's result.",
    "client": "A `dask.distributed.Client` whose workers share the cells.",
    "rng": "A seed or a generator, for all that is random.",
    "copy": "Return a changed copy, and leave `adata` as it is.",
    "key": "The result's `key_added`.",
    "key_added": "The name to store the result under.",
    "gene_sets": '`"GO_BP"`, `"GO_MF"`, `"GO_CC"` or `"GO"`; or your own as a GMT, CSV or TSV file, a dict, or a '
    "decoupler `source`/`target` table. None skips the enrichment.",
    "mode": '`"scale"` makes an activation z into alpha · z; `"add"` into z + alpha · t, where t is the '
    'feature\'s typical activation; `"set"` into alpha · t.',
    "mask": "The cells to edit: a boolean `obs` column's name, or a boolean array. By default all.",
    "at_genes": 'The genes whose tokens are edited, in a gene-token model. By default all for `"scale"`, and '
    "otherwise the feature's own.",
    "groupby": "An `obs` column, such as the cell type, each of whose groups gets its own tables.",
    "sample_key": "The `obs` column of biological replicates. With it, samples are tested and not cells.",
    "de": '`"paired"`, `"wilcoxon"`, `"t-test"` or `"deseq2"`: see :func:`~scsteer.tl.rank_genes`.',
    "min_effect": "The least absolute effect that is called significant. 0 gives the study's procedure.",
    "lfc_null": 'The log2 fold change that `"deseq2"` tests against.',
    "n_controls": "How many random directions to compare with. By default 99 for a cell-level model, and "
    "otherwise none.",
    "max_cells": "Edit a random sample of at most this many of the chosen cells.",
}


def shared_parameters(function: F) -> F:
    """Expand each docstring line such as `{mod, copy}` into those parameters' entries."""

    def entries(line: re.Match) -> str:
        return "\n".join(f"{name}\n    {_TEXTS[name]}" for name in line[1].split(", "))

    function.__doc__ = re.sub(r"^\{([\w, ]+)\}$", entries, cleandoc(function.__doc__ or ""), flags=re.MULTILINE)
    return function
