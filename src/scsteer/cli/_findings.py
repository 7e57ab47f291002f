"""A result in a few lines."""

import pandas as pd

import scsteer as ss
from scsteer._arguments import Data
from scsteer._messages import logger
from scsteer.cli._outputs import has_terms
from scsteer.pl._view import verdict_text


def best_terms(data: Data, key: str, mod: str, n: int = 5) -> pd.DataFrame:
    """The first distinct terms of each alpha, group and direction; without gene sets, the genes that moved most."""
    if has_terms(data, key, mod):
        table, shown = ss.get.terms(data, key, distinct=True, mod=mod), ["term", "pval_adj", "pval_control", "genes"]
    else:
        table, shown = ss.get.genes(data, key, mod=mod), ["gene", "effect", "pval_adj", "pval_control"]
        table = table[table["significant"]].sort_values("effect", key=abs, ascending=False)
        table["direction"] = table["effect"].gt(0).map({True: "up", False: "down"})
    by = [column for column in ("alpha", "group", "direction") if column in table]
    first = table.groupby(by, observed=True).head(n)
    return first.sort_values(by, ascending=[column != "direction" for column in by], kind="stable").filter(by + shown)


def log_outcome(data: Data, key: str, mod: str) -> None:
    logger.info("%s", outcome(ss.get.summary(data, key, mod=mod)))


def outcome(summary: dict) -> str:
    if "behaviour" in summary:
        usable = summary["usable_alphas"]
        span = f"Alphas from {min(usable):g} to {max(usable):g} are" if usable else "No alpha is"
        span = f"Only alpha {usable[0]:g} is" if len(usable) == 1 else span
        verdict = verdict_text(summary["behaviour"], summary["pval_control"])
        return f"The sweep's verdict on {summary['term']!r}: {verdict}. {span} in the usable range."
    if not summary["features"]:
        return "No feature was chosen, and no cell was edited."
    edit = "The combination" if "gap_closed" in summary else f"Alpha {', '.join(f'{a:g}' for a in summary['alphas'])}"
    text = (
        f"{edit} reached {summary['n_reached']:,} of {summary['n_cells']:,} cells in the model {summary['model']!r}: "
        f"{summary['n_up']:,} genes went up and {summary['n_down']:,} down."
    )
    if "gap_closed" in summary:
        low, high = summary["gap_closed_interval"]
        text += (
            f" On held-out cells it closes {summary['gap_closed']:.0%} of the gap ({low:.0%} to {high:.0%}), and "
            f"{summary['fraction_closer']:.0%} of them end closer to the target."
        )
    return text
