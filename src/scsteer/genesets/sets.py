"""Gene sets as one sparse matrix."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class GeneSets:
    """Terms and their genes.

    Attributes
    ----------
    ids
        Each term's id, such as ``"GO:0051607"``; the name again for users' sets.
    names
        Each term's name.
    genes
        The gene of each column of `members`.
    members
        Terms × genes, with sorted indices and no duplicates. A member's value is its weight: 1 unless a table gave one.
    """

    ids: np.ndarray
    names: np.ndarray
    genes: np.ndarray
    members: sparse.csr_array
