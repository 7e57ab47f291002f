"""The command's arguments and their help."""

import re
from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from textwrap import dedent, fill, indent
from typing import Any, NoReturn

from scsteer import __version__
from scsteer.cli._options import COUNT, OPTIONS, feature, number, path, table_path, whole

_ABOUT = """\
Split a single-cell model's hidden state into features, turn one up or down, and
see which genes and GO terms follow. The results are hypotheses about a model,
not measured perturbations."""
_START = """\
start here:
  scsteer demo -o demo                                # on the bundled cells
  scsteer run cells.h5ad --term "cell cycle" -o out   # on your own
  scsteer run --help                                  # a command's options

Tables go to stdout and the log to stderr. Exit codes: 0 done, 1 error, 2 bad
usage, 130 interrupted, 141 closed pipe, 143 terminated."""


class _Store(Action):
    """An option that is given again adds to its list, or is an error. argparse would keep the last alone."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None) -> None:
        given = vars(namespace).setdefault("given", set())
        if self.dest in given and self.nargs == "+":
            values = getattr(namespace, self.dest) + values
        elif self.dest in given and values != getattr(namespace, self.dest):
            parser.error(f"{option} is given twice, and takes one value")
        given.add(self.dest)
        setattr(namespace, self.dest, values)


class _Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False, formatter_class=RawDescriptionHelpFormatter)
        self.register("action", None, _Store)
        # argparse's own pattern takes -1e-1 for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


_READING = {"reading the input": "layer gene_symbols mod backed"}
_MODEL = {"the model": "model genes gene_sets"}
_LEARNING = "model genes block n_features k batch_key load_features gene_sets"
_EDIT = {"the edit": "mode cells max_cells at_genes", "the statistics": "groupby sample_key de controls"}
_RESULT = "gene_table term_table summary key"
_COMPUTING = {"computing": "device batch_size scheduler seed threads quiet debug"}
_RERUN = {"the model": "model genes", "reading the input": "mod backed"} | _COMPUTING
_TABLE = "write the table there, as CSV or .tsv, and not to stdout"
_LIGHT = {"other options": "mod backed threads quiet debug"}


def parse(argv: Sequence[str] | None) -> Namespace:
    """The arguments. Every command's namespace has every shared option, so that code need not ask which it has."""
    parser = build()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.exit(2, parser.format_help())
    if problem := _conflict(args):
        args.parser.error(problem)
    return args


def _conflict(args: Namespace) -> str | None:
    if args.de == "deseq2" and args.sample_key is None:
        return "--de deseq2 needs biological replicates: name their column with --sample-key"
    if args.genes is not None and args.model is None:
        return "--genes is the gene list of an AIDO.Cell checkpoint, so it needs --model"
    if args.load_features is not None and (args.n_features or args.k or args.batch_key or args.relearn):
        return "--load-features learns nothing, so it takes no --n-features, --k, --batch-key or --relearn"
    if args.gene_sets == "none" and (args.term is not None or args.term_table is not None):
        return "--term and --term-table need gene sets, and --gene-sets is none"
    if args.feature and len(set(args.feature)) < len(args.feature):
        return "--feature names a feature twice"
    if args.command == "steer" and len(args.alpha) not in (1, len(args.feature or [0])):
        return "give one --alpha, or one for each feature; `scsteer sweep` tries several"
    if args.layers == "memory" and args.output is None:
        return "--layers memory puts the layers into the output file, so it needs -o"
    if args.command == "report" and args.output.suffix.lower() not in (".html", ".htm"):
        return f"the report is a web page, so -o {args.output} has to end in .html"
    if args.command == "counts" and args.output.suffix != ".h5ad":
        return f"the counts are an AnnData, so -o {args.output} has to end in .h5ad"
    return None


def build() -> ArgumentParser:
    parser = _Parser(prog="scsteer", description=_ABOUT, epilog=_START)
    parser.add_argument("--version", action="version", version=f"scsteer {__version__}")
    parser.set_defaults(**dict.fromkeys([*OPTIONS, "input", "output", "term", "feature"]))
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for add in (
        _run,
        _demo,
        _learn,
        _features,
        _loadings,
        _rank,
        _steer,
        _sweep,
        _towards,
        _counts,
        _transitions,
        _report,
        _download,
    ):
        add(commands)
    return parser


def _command(commands: Any, usage: str, summary: str, details: str, examples: str) -> ArgumentParser:
    parser = commands.add_parser(
        usage.split()[0],
        prog=f"scsteer {usage.split()[0]}",
        usage=f"scsteer {usage} [options]",
        help=summary,
        description=fill(f"{summary[0].upper()}{summary[1:]}. {details}", 80),
        epilog="examples:\n" + indent(dedent(examples).strip(), "  "),
    )
    parser.set_defaults(parser=parser)
    if "INPUT" in usage:
        text = "an .h5ad, .h5mu or .zarr, or Cell Ranger's .h5 or matrix folder; it is never changed"
        parser.add_argument("input", type=path, metavar="INPUT", help=text)
    return parser


def _share(parser: ArgumentParser, groups: dict[str, str]) -> None:
    for title, names in groups.items():
        group = parser.add_argument_group(title)
        for flags, settings in (OPTIONS[name] for name in names.split()):
            group.add_argument(*flags, **settings)


def _output(parser: ArgumentParser, metavar: str, text: str, *, required: bool = False) -> None:
    parser.add_argument(
        "-o", "--output", type=table_path if text is _TABLE else path, metavar=metavar, required=required, help=text
    )


def _which_feature(parser: ArgumentParser, alphas: list[float], about_alphas: str) -> None:
    group = parser.add_argument_group("the feature")
    choice = group.add_mutually_exclusive_group(required=True)
    choice.add_argument("--term", metavar="TEXT", help="take the feature that best matches a term in the edited cells")
    text = "or these, by the number or the quoted label that `scsteer features` gives"
    choice.add_argument("--feature", type=feature, nargs="+", metavar="N", help=text)
    meaning = "with --mode scale, 2 doubles the feature, 1 changes nothing, 0 removes it and -2 inverts it"
    group.add_argument(
        "--alpha", type=number, nargs="+", default=alphas, metavar="A", help=f"{meaning}. {about_alphas}"
    )


def _result_file(parser: ArgumentParser, key: str) -> None:
    _output(parser, "FILE", "write the input with the result added, as .h5ad (.h5mu for a MuData)")
    parser.set_defaults(key=key)


def _run(commands: Any) -> None:
    parser = _command(
        commands,
        "run INPUT (--term TEXT | --feature N) -o DIR",
        "learn features, steer one, and write tables and a report",
        "Features that the input has already are reused. DIR gets steered.h5ad (.h5mu for a MuData), features.csv, "
        "genes.csv, terms.csv, summary.json and report.html; several alphas add sweep_genes.csv and sweep_terms.csv.",
        """
        scsteer run cells.h5ad --term "cell cycle" -o out
        scsteer run out/steered.h5ad --feature 12 --alpha -2 0 2 --groupby cell_type -o next
        scsteer run atlas.zarr --backed --term GO:0007049 --cells tissue lung -o lung
        """,
    )
    _output(parser, "DIR", "the folder to write to", required=True)
    _which_feature(parser, [2.0], "Several make a sweep, and the one nearest to 2 is also steered alone (default: 2)")
    _share(
        parser, _EDIT | {"the output": "layers title", "the features": f"{_LEARNING} relearn"} | _READING | _COMPUTING
    )


def _demo(commands: Any) -> None:
    parser = _command(
        commands,
        "demo [-o DIR]",
        "try two experiments on the bundled cells",
        "It learns features on 2,000 blood cells, steers two of them, and prints what it found. It needs no network.",
        "scsteer demo -o demo   # then open demo/report.html",
    )
    _output(parser, "DIR", "also write the cells, the tables and report.html to this folder")
    _share(parser, {"computing": "device seed threads quiet debug"})
    parser.set_defaults(mod="rna")


def _learn(commands: Any) -> None:
    parser = _command(
        commands,
        "learn INPUT -o FILE",
        "split a model's hidden state into features",
        "This is the slow step. Its output is all that features, steer, sweep, towards and report need.",
        """
        scsteer learn cells.h5ad -o learned.h5ad
        scsteer learn cells.h5ad --model aido-cell-100m --device cuda -o learned.h5ad
        scsteer learn new.h5ad --load-features learned.h5ad -o new_learned.h5ad
        """,
    )
    _output(parser, "FILE", "write the input with the features added, as .h5ad (.h5mu for a MuData)", required=True)
    _share(parser, {"the features": f"{_LEARNING} save_features"} | _READING | _COMPUTING)


def _features(commands: Any) -> None:
    parser = _command(
        commands,
        "features INPUT [--term TEXT | --gene GENE]",
        "list the features, or find one for a term or a gene",
        "INPUT comes from learn or run. The first column is the number to pass as --feature.",
        """
        scsteer features learned.h5ad --term "cell cycle" -n 5
        scsteer features learned.h5ad --groupby cell_type -o features.csv
        """,
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--term", metavar="TEXT", help="sort by the match to a term's name, words of it, or its id")
    choice.add_argument("--gene", help="or by the match to a gene")
    parser.add_argument("--groupby", metavar="COLUMN", help="add the groups of this obs column that each feature marks")
    parser.add_argument("-n", "--top", **COUNT, help="keep the first N features (default: all)")
    _output(parser, "FILE", _TABLE)
    _share(parser, {"other options": "cells gene_sets " + _LIGHT["other options"]})


def _loadings(commands: Any) -> None:
    parser = _command(
        commands,
        "loadings INPUT",
        "list what each feature does to each gene",
        "INPUT comes from learn or run. The table has a row for each gene, and a column for each feature's number.",
        "scsteer loadings learned.h5ad --tf -o factors.csv",
    )
    parser.add_argument("--tf", action="store_true", help="keep only the transcription factors")
    _output(parser, "FILE", _TABLE)
    _share(parser, _LIGHT)


def _rank(commands: Any) -> None:
    parser = _command(
        commands,
        "rank INPUT --condition-key COLUMN --reference CONDITION",
        "find the features that differ between conditions",
        "INPUT comes from learn or run. It prints the first five significant features of each condition and group.",
        "scsteer rank learned.h5ad --condition-key condition --reference ctrl --sample-key donor --table ranked.csv",
    )
    add = parser.add_argument_group("the contrasts").add_argument
    add("--condition-key", metavar="COLUMN", required=True, help="the obs column of conditions or knock-outs")
    add("--reference", metavar="CONDITION", required=True, help="the one that each other is compared with")
    text = "steer the strongest features back, for the share that each explains (default: not for gene-token models)"
    add("--explain", action=BooleanOptionalAction, help=text)
    add("--table", type=table_path, metavar="FILE", help="write every feature's row, as CSV or .tsv")
    _share(parser, {"the statistics": "groupby sample_key key"} | _RERUN)
    _result_file(parser, "ranked_features")


def _counts(commands: Any) -> None:
    parser = _command(
        commands,
        "counts INPUT -o FILE",
        "write the cells' own counts as they would be after an edit",
        "INPUT comes from steer, towards or run. Any tool can take the output. Its cells are no replicates of INPUT's.",
        "scsteer counts off.h5ad -o without_interferon.h5ad",
    )
    _output(parser, "FILE", "the .h5ad file to write", required=True)
    _stored_result(parser)


def _transitions(commands: Any) -> None:
    parser = _command(
        commands,
        "transitions INPUT --groupby COLUMN",
        "say what the edited cells become",
        "INPUT comes from steer, sweep, towards or run. For each group's edited cells, it lists the share that their "
        "nearest real cells would give each label, before and after.",
        "scsteer transitions moved.h5ad --groupby cell_type",
    )
    parser.add_argument("--groupby", metavar="COLUMN", required=True, help="the obs column of labels")
    _output(parser, "FILE", _TABLE)
    _stored_result(parser)


def _stored_result(parser: ArgumentParser) -> None:
    parser.add_argument("--key", metavar="NAME", default="steered", help="the result to read (default: steered)")
    _share(parser, _RERUN)


def _steer(commands: Any) -> None:
    parser = _command(
        commands,
        "steer INPUT (--term TEXT | --feature N) [--alpha A]",
        "turn a feature up or down",
        "INPUT comes from learn or run. It prints the best terms, and writes only the files that you name.",
        """
        scsteer steer learned.h5ad --feature 12 --alpha -2 --gene-table genes.csv
        scsteer steer learned.h5ad --feature 12 --mode add --cells cell_type B NK -o b_nk.h5ad
        """,
    )
    _which_feature(parser, [2.0], "Give one, or one for each feature (default: 2)")
    _share(parser, {"more outputs": f"{_RESULT} layers"} | _EDIT | _MODEL | _READING | _COMPUTING)
    _result_file(parser, "steered")


def _sweep(commands: Any) -> None:
    parser = _command(
        commands,
        "sweep INPUT (--term TEXT | --feature N) [--alpha A ...]",
        "steer at many strengths, and say what the feature does",
        "INPUT comes from learn or run. The verdict is activator, repressor, unspecific, mixed, inert or untested, "
        "about --term or else the feature's best term. It prints each alpha's best terms, and stores no layers.",
        """
        scsteer sweep learned.h5ad --feature 12 --summary verdict.json
        scsteer sweep learned.h5ad --term "cell cycle" --alpha -2 0 2 -o swept.h5ad
        """,
    )
    _which_feature(parser, [*map(float, range(-5, 6))], "Give some on each side of no change (default: -5 to 5)")
    _share(parser, {"more outputs": _RESULT} | _EDIT | _MODEL | _READING | _COMPUTING)
    _result_file(parser, "sweep")


def _towards(commands: Any) -> None:
    parser = _command(
        commands,
        "towards INPUT --groupby COLUMN --source GROUP --target GROUP",
        "find the features that move one group of cells to another",
        "INPUT comes from learn or run. If the groups differ, it prints the features and their alphas, and scores them "
        "on held-out cells.",
        "scsteer towards learned.h5ad --groupby condition --source ctrl --target stim -o moved.h5ad",
    )
    add = parser.add_argument_group("the search").add_argument
    add("--groupby", metavar="COLUMN", required=True, help="the obs column that has the groups")
    add("--source", nargs="+", metavar="GROUP", required=True, help="the groups to edit")
    add("--target", nargs="+", metavar="GROUP", required=True, help="the groups to move them to")
    add("--mode", choices=("add", "scale"), default="add", help="scale cannot switch a feature on (default: add)")
    add("--max-features", type=whole(1), metavar="N", default=20, help="the most features to use (default: 20)")
    text = "measure the distance in the model's output or its hidden state (default: expression)"
    add("--objective", choices=("expression", "latent"), default="expression", help=text)
    groups = {"more outputs": f"{_RESULT} layers", "the statistics": "sample_key controls"}
    _share(parser, groups | _MODEL | _READING | _COMPUTING)
    _result_file(parser, "steered")


def _report(commands: Any) -> None:
    parser = _command(
        commands,
        "report INPUT -o FILE",
        "write a page to browse the features and results",
        "INPUT comes from any other command. The page is one HTML file, which needs no network and no server.",
        "scsteer report swept.h5ad -o report.html",
    )
    _output(parser, "FILE", "the HTML file to write", required=True)
    parser.add_argument("--groupby", metavar="COLUMN", help="an obs column by whose groups each feature is shown")
    _share(parser, {"the page": "title"} | _LIGHT)


def _download(commands: Any) -> None:
    parser = _command(
        commands,
        "download MODEL",
        "fetch a pretrained model for nodes without a network",
        "It loads the model once to check it, and prints the cache folders. Copy them to the same places on the node, "
        "or share a home folder with it.",
        "scsteer download aido-cell-100m",
    )
    parser.add_argument("model", metavar="MODEL", help="such as aido-cell-100m, geneformer-v2-104m or scgpt-human")
    _share(parser, {"other options": "quiet debug"})
