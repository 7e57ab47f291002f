"""A screen, as `uns[key]` holds it: every feature's first-order effect on some genes."""

from dataclasses import dataclass
from typing import NotRequired, Self, TypedDict

import numpy as np

from scsteer._constants import FORMAT
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.results.provenance import Provenance, StaleError
from scsteer.results.result import read_entry


class ScreenParams(TypedDict):
    verb: str
    term: str | None
    genes: np.ndarray
    cells: NotRequired[str | None]
    rng: int
    model: str
    block: int
    output: str


@dataclass(frozen=True)
class Screen:
    provenance: Provenance
    params: ScreenParams
    effects: np.ndarray

    @classmethod
    def of(cls, target: Target, key: str) -> Self:
        """The stored screen: refused if the object has changed."""
        entry = read_entry(target, key, Fit.of(target.adata), ["screen_features"], whole=False)
        screen = cls(Provenance.from_uns(key, entry), entry["params"], entry["effects"])
        try:
            screen.provenance.check(target, every_cell=False)
        except StaleError as error:
            raise ValueError(f"{error}: run ss.tl.screen_features again.") from None
        return screen

    def to_uns(self) -> dict[str, object]:
        return {"format": FORMAT, "params": self.params, **self.provenance.to_uns(), "effects": self.effects}
