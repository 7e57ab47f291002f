"""One invocation's data, model and cluster, with all that can be checked before the long work."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import scsteer as ss
from scsteer._arguments import Data
from scsteer._constants import FIT_KEY
from scsteer._messages import logger, require, unknown
from scsteer.cli._inputs import load_model, read
from scsteer.cli._outputs import check_places
from scsteer.data.target import Target
from scsteer.data.writing import make_writable
from scsteer.genesets import load_gene_sets

_CONNECT_SECONDS = 10


@contextmanager
def started(args: Namespace, outputs: Sequence[Path | None]) -> Iterator["Job"]:
    """Check the outputs' places, read the input and connect to the cluster."""
    named = [Path(text).expanduser() for text in (args.gene_sets, args.model) if text not in (None, "local")]
    store = args.layers if isinstance(args.layers, Path) else None
    check_places(outputs, [args.input, args.genes, args.load_features, *named], store)
    if args.de == "deseq2":
        require("pydeseq2", "--de deseq2", "pydeseq2")
    to_write = any(path is not None and path.suffix in (".h5ad", ".h5mu") for path in outputs)
    data = read(args.input, backed=args.backed, to_write=to_write)
    if to_write:
        make_writable(data)
    with ExitStack() as stack:
        client = None
        if args.scheduler is not None:
            distributed = require("distributed", "--scheduler", "scsteer[dask]")
            client = stack.enter_context(
                distributed.Client(args.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            )
        yield Job(args, data, client)


@dataclass
class Job:
    args: Namespace
    data: Data
    client: Any

    def __post_init__(self) -> None:
        args = self.args
        self.target = Target.of(self.data, args.mod)
        logger.info("Read %s cells and %s genes from %s.", *map("{:,}".format, self.target.adata.shape), args.input)
        for column in filter(None, (args.groupby, args.sample_key, args.batch_key)):
            self.target.column(column)
        self.mask = self._chosen_cells()

    def _chosen_cells(self) -> np.ndarray | None:
        if not self.args.cells:
            return None
        chosen = np.ones(self.target.adata.n_obs, bool)
        for column, *values in self.args.cells:
            labels = self.target.labels(column)
            if not values and not set(labels.categories) <= {"True", "False"}:
                raise ValueError(f"obs[{column!r}] is not true or false. Name values: --cells {column} {labels[0]!r}")
            for value in set(values) - set(labels.categories):
                raise unknown(f"value of obs[{column!r}]", value, labels.categories)
            chosen &= labels.isin(values or ["True"])
        if not chosen.any():
            raise ValueError("No cell meets all of --cells.")
        return chosen

    @property
    def has_features(self) -> bool:
        return FIT_KEY in self.target.adata.uns

    @cached_property
    def model(self) -> Any:
        return load_model(self.args.model, self.args.genes)

    @property
    def common(self) -> dict[str, Any]:
        """The arguments of every verb that runs the model."""
        names = ("mod", "layer", "gene_symbols", "device", "batch_size")
        return {name: getattr(self.args, name) for name in names} | {"client": self.client, "rng": self.args.seed}

    @property
    def running(self) -> dict[str, Any]:
        """The arguments of a verb that takes its counts from the fit or from a result."""
        names = ("mod", "device", "batch_size")
        return {name: getattr(self.args, name) for name in names} | {"client": self.client, "model": self.model}

    @property
    def steering(self) -> dict[str, Any]:
        """The arguments of every verb that steers."""
        args = self.args
        tests = {"sample_key": args.sample_key, "n_controls": args.controls}
        sets = None if args.gene_sets == "none" else "auto"
        return self.common | tests | {"model": self.model, "mode": args.mode, "gene_sets": sets}

    @property
    def editing(self) -> dict[str, Any]:
        """The arguments that `steer_feature` and `sweep` share."""
        names = ("max_cells", "at_genes", "groupby", "de")
        return self.steering | {name: getattr(self.args, name) for name in names} | {"mask": self.mask}

    @property
    def out(self) -> str | Path | None:
        args = self.args
        layers = args.layers or ("none" if args.backed or args.output is None else "memory")
        return None if layers == "none" else layers

    def check_room(self) -> None:
        """Refuse layers that will not fit in memory now, and not once the features are learned."""
        from scsteer.results.steer import check_out

        check_out(self.target, self.out)

    def forget(self, key: str) -> None:
        """Leave an earlier result out of the output."""
        from scsteer.results.provenance import claim, is_result

        if is_result(self.target.adata.uns.get(key)):
            self.target.commit(claim(self.target, key))

    def learn(self) -> None:
        """Learn or load features."""
        args = self.args
        sets = None if args.gene_sets == "none" else args.gene_sets or "GO_BP"
        if args.term is not None and sets is not None:
            # The terms of other species are among the human ones.
            load_gene_sets(sets, "human").find(args.term)
        options: dict[str, Any] = self.common | {"block": args.block, "gene_sets": sets}
        if args.load_features is not None:
            ss.tl.load_features(self.data, args.load_features, model=self.model, **options)
        else:
            logger.info("Learning features.")
            sizes = {"n_features": args.n_features, "k": args.k, "batch_key": args.batch_key}
            ss.tl.learn_features(self.data, self.model or "local", **options, **sizes)

    def reuse(self) -> None:
        """Go on with the input's features, if the arguments do not ask for others."""
        args = self.args
        if not self.has_features:
            raise ValueError(f"{args.input} has no features: run `scsteer learn` on it first, and use its output.")
        fit, names = ss.get.parameters(self.data, mod=args.mod), ["n_features", "k", "batch_key", "block"]
        # A pretrained model may have moved, so the verbs check it by its fingerprint and not by its name.
        for name in [*names, "model"] if "local" in (args.model, fit["model"]) else names:
            if getattr(args, name) not in (None, fit[name]):
                flag, how = "--" + name.replace("_", "-"), "--relearn" if args.command == "run" else "`scsteer learn`"
                raise ValueError(
                    f"The features of {args.input} were learned with {flag} {fit[name]}, not {getattr(args, name)}. "
                    f"Leave {flag} out, or learn new ones with {how}."
                )
        logger.info("Using the input's %d features, of the model %r.", fit["n_features"], fit["model"])
        if args.gene_sets not in (None, "none"):
            ss.tl.annotate_features(self.data, gene_sets=args.gene_sets, mod=args.mod)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The features, the best match to `--term` first."""
        args = self.args
        mask = self.mask if args.term is not None and args.mode == "scale" else None
        return ss.get.features(
            self.data, term=args.term, mask=mask, groupby=args.groupby, mod=args.mod, model=self.model
        )

    @property
    def features(self) -> list[int | str]:
        """The features to steer, by number or label, or the term that chooses one."""
        return self.args.feature or [self.args.term]
