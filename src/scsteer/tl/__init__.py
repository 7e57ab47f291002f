"""Tools: they compute, and write into the object."""

from scsteer.tl._annotate_features import annotate_features
from scsteer.tl._check_model import check_model
from scsteer.tl._compare_features import compare_features
from scsteer.tl._compare_observed import compare_observed
from scsteer.tl._enrich import enrich
from scsteer.tl._learn_features import learn_features
from scsteer.tl._load_features import load_features
from scsteer.tl._rank_features import rank_features
from scsteer.tl._rank_genes import rank_genes
from scsteer.tl._save_features import save_features
from scsteer.tl._screen_features import screen_features
from scsteer.tl._steer_feature import steer_feature
from scsteer.tl._steer_towards import steer_towards
from scsteer.tl._sweep import sweep
from scsteer.tl._test_specificity import test_specificity

__all__ = [
    "annotate_features",
    "check_model",
    "compare_features",
    "compare_observed",
    "enrich",
    "learn_features",
    "load_features",
    "rank_features",
    "rank_genes",
    "save_features",
    "screen_features",
    "steer_feature",
    "steer_towards",
    "sweep",
    "test_specificity",
]
