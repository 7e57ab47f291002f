"""Gene sets as one sparse matrix, from the file that they came in to the table that tests them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NotRequired, TypedDict

import numpy as np
from scipy import sparse

from scsteer._messages import hint, unknown
from scsteer.genesets.terms import containing, named


class StoredGeneSets(TypedDict):
    ids: np.ndarray
    names: np.ndarray
    genes: np.ndarray
    starts: np.ndarray
    weights: NotRequired[np.ndarray]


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

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def unweighted(self) -> sparse.csr_array:
        members = self.members
        return sparse.csr_array((np.ones(members.nnz, np.float32), members.indices, members.indptr), members.shape)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.members.indptr)

    def take(self, terms: Sequence[int] | np.ndarray) -> "GeneSets":
        return GeneSets(self.ids[terms], self.names[terms], self.genes, self.members[terms])

    def genes_of(self, term: int) -> np.ndarray:
        return self.members.indices[self.members.indptr[term] : self.members.indptr[term + 1]]

    def mean_effects(self, effects: np.ndarray) -> np.ndarray:
        """The mean over each term's genes: from (rows, genes) to (rows, terms)."""
        return (self.unweighted @ effects.T).T / np.maximum(self.sizes, 1)

    def named(self, text: str) -> np.ndarray:
        return named(str(text), self.names, self.ids)

    def find(self, text: str) -> np.ndarray:
        """The term with this name or id, or else those whose names hold these whole words."""
        found = self.named(text)
        if not len(found) and not len(found := containing(str(text), self.names)):
            raise unknown("term", text, self.names)
        return found

    def find_one(self, text: str) -> int:
        found = self.find(text)
        if len(found) > 1:
            shortest = sorted(self.names[found], key=len)[:5]
            raise ValueError(f"{len(found)} terms match {text!r}. Name one in full, such as one of {shortest}.")
        if text not in (self.names[found[0]], self.ids[found[0]]):
            hint("%r is taken for the term %r.", text, self.names[found[0]])
        return int(found[0])

    def to_uns(self) -> StoredGeneSets:
        """Without the genes' names, which the entry around it has."""
        members = self.members
        genes, starts = members.indices.astype(np.int32), members.indptr.astype(np.int64)
        stored: StoredGeneSets = {"ids": self.ids, "names": self.names, "genes": genes, "starts": starts}
        if (members.data != 1).any():
            stored["weights"] = members.data
        return stored

    @classmethod
    def from_uns(cls, stored: StoredGeneSets, genes: np.ndarray) -> "GeneSets":
        weights = stored.get("weights", np.ones(len(stored["genes"]), np.float32))
        members = sparse.csr_array((weights, stored["genes"], stored["starts"]), (len(stored["ids"]), len(genes)))
        return cls(np.asarray(stored["ids"], object), np.asarray(stored["names"], object), genes, members)
