"""The subcommands. Each checks, computes, writes its files, and only then prints."""

import shutil
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import scsteer as ss
from scsteer._constants import DESCRIPTION_FILE, NEUTRAL, SIGNIFICANCE, WEIGHTS_FILE
from scsteer._messages import logger, unknown
from scsteer.cli._demo import demo
from scsteer.cli._findings import best_terms, log_outcome
from scsteer.cli._inputs import is_mudata
from scsteer.cli._job import Job, started
from scsteer.cli._outputs import Folder, print_table, summary_of, write_all, write_data, write_json, write_table


def run(args: Namespace) -> None:
    folder = Folder(args.output, ("steered", "sweep"), mudata=is_mudata(args.input))
    alphas = sorted(set(args.alpha))
    alpha = min(alphas, key=lambda alpha: (alpha == NEUTRAL[args.mode], abs(alpha - 2), -alpha))
    keys = ["steered", "sweep"] if len(alphas) > 1 else ["steered"]
    with started(args, folder.paths) as job:
        job.check_room()
        job.forget("sweep")
        if job.has_features and not args.relearn and args.load_features is None:
            job.reuse()
        else:
            job.learn()
        if "sweep" in keys:
            ss.tl.sweep(job.data, job.features, alphas, **job.editing)
        ss.tl.steer_feature(job.data, job.features, alpha, out=job.out, **job.editing)
    for key in keys:
        log_outcome(job.data, key, args.mod)
    folder.write(job.data, keys, job.table, args.mod, title=args.title)
    print_table(best_terms(job.data, "steered", args.mod))


def learn(args: Namespace) -> None:
    _check_suffix(args)
    saved = [args.save_features / name for name in (DESCRIPTION_FILE, WEIGHTS_FILE)] if args.save_features else []
    with started(args, [args.output, *saved]) as job, TemporaryDirectory() as scratch:
        job.learn()
        if saved:
            ss.tl.save_features(job.data, scratch, mod=args.mod)
        copies = {path: partial(shutil.copyfile, Path(scratch, path.name)) for path in saved}
        write_all({args.output: partial(write_data, job.data), **copies})


def features(args: Namespace) -> None:
    with started(args, [args.output]) as job:
        job.reuse()
    options = {"term": args.term, "gene": args.gene, "mask": job.mask, "groupby": args.groupby, "mod": args.mod}
    table = ss.get.features(job.data, **options).iloc[: args.top].reset_index()
    _show(table, args.output, ["feature", "label", "stable", "n_cells", "term", "groups", "match", "matched_term"])


def loadings(args: Namespace) -> None:
    with started(args, [args.output]) as job:
        job.reuse()
    _show(ss.get.loadings(job.data, tf=args.tf, mod=args.mod).reset_index(), args.output)


def rank(args: Namespace) -> None:
    _check_suffix(args)
    options = {"groupby": args.groupby, "sample_key": args.sample_key, "explain": args.explain, "key_added": args.key}
    with started(args, [args.output, args.table]) as job:
        job.reuse()
        ss.tl.rank_features(job.data, args.condition_key, args.reference, **options, **job.running, rng=args.seed)
    table = ss.get.ranked_features(job.data, args.key, mod=args.mod)
    write_all({args.table: partial(write_table, table), args.output: partial(write_data, job.data)})
    best = table[table["pval_adj"] < SIGNIFICANCE].groupby(["condition", "group"], sort=False).head(5)
    print_table(best, brief=["condition", "group", "feature", "label", "auroc", "pval_adj", "explained"])


def steer(args: Namespace) -> None:
    with started(args, _result_paths(args)) as job:
        job.reuse()
        ss.tl.steer_feature(job.data, job.features, args.alpha, out=job.out, key_added=args.key, **job.editing)
    _write_result(job)
    print_table(best_terms(job.data, args.key, args.mod))


def sweep(args: Namespace) -> None:
    with started(args, _result_paths(args)) as job:
        job.reuse()
        ss.tl.sweep(job.data, job.features, args.alpha, key_added=args.key, **job.editing)
    _write_result(job)
    print_table(best_terms(job.data, args.key, args.mod, n=1))


def towards(args: Namespace) -> None:
    search = {"max_features": args.max_features, "objective": args.objective, "key_added": args.key}
    with started(args, _result_paths(args)) as job:
        job.reuse()
        ss.tl.steer_towards(job.data, args.groupby, args.source, args.target, out=job.out, **search, **job.steering)
    _write_result(job)
    summary = ss.get.summary(job.data, args.key, mod=args.mod)
    used = pd.DataFrame({"feature": summary["features"], "alpha": summary["alphas"]})
    print_table(used.join(job.table[["label", "genes", "term"]], on="feature"))


def counts(args: Namespace) -> None:
    with started(args, [args.output]) as job:
        job.reuse()
        steered = ss.get.counts(job.data, args.key, **job.running, rng=args.seed)
    write_all({args.output: partial(write_data, steered)})


def transitions(args: Namespace) -> None:
    with started(args, [args.output]) as job:
        job.reuse()
        table = ss.get.transitions(job.data, args.groupby, args.key, **job.running)
    _show(table, args.output)


def report(args: Namespace) -> None:
    with started(args, [args.output]) as job:
        job.reuse()
    write_all({args.output: partial(ss.report, job.data, title=args.title, groupby=args.groupby, mod=args.mod)})


def download(args: Namespace) -> None:
    import pooch
    from huggingface_hub.constants import HF_HUB_CACHE

    from scsteer.models.registry import PRETRAINED, as_backbone

    if args.model.lower() not in PRETRAINED:
        raise unknown("pretrained model", args.model, PRETRAINED)
    logger.info("%s is downloaded, and loads. It is in these folders:", as_backbone(args.model).name)
    print(*(cache for cache in (Path(HF_HUB_CACHE), pooch.os_cache("scsteer")) if cache.is_dir()), sep="\n")


def _show(table: pd.DataFrame, path: Path | None, brief: list[str] | None = None) -> None:
    if path is None:
        print_table(table, brief)
    else:
        write_all({path: partial(write_table, table)})


def _check_suffix(args: Namespace) -> None:
    suffix = ".h5mu" if is_mudata(args.input) else ".h5ad"
    if args.output is not None and args.output.suffix != suffix:
        raise ValueError(f"The output of {args.input} is an {suffix} file, so -o {args.output} has to end in {suffix}.")


def _result_paths(args: Namespace) -> list[Path | None]:
    _check_suffix(args)
    return [args.output, args.gene_table, args.term_table, args.summary]


def _write_result(job: Job) -> None:
    args, data = job.args, job.data
    log_outcome(data, args.key, args.mod)
    write_all(
        {
            args.gene_table: lambda path: write_table(ss.get.genes(data, args.key, mod=args.mod), path),
            args.term_table: lambda path: write_table(ss.get.terms(data, args.key, mod=args.mod), path),
            args.summary: partial(write_json, summary_of(data, args.key, args.mod)),
            args.output: partial(write_data, data),
        }
    )


COMMANDS: dict[str, Callable[[Namespace], None]] = {
    command.__name__: command
    for command in (
        run,
        demo,
        learn,
        features,
        loadings,
        rank,
        steer,
        sweep,
        towards,
        counts,
        transitions,
        report,
        download,
    )
}
