"""Values that the statistics and the figures agree on."""

SIGNIFICANCE = 0.05
"""For adjusted p-values, which must be below it, and for the controls', which may equal it."""
NEUTRAL = {"scale": 1.0, "add": 0.0, "set": 0.0}
"""Each mode's alpha that changes nothing. `"set"` has none; 0 parts its raising from its lowering."""
UNGROUPED = "steered"
"""The one group of a result that has no `groupby`."""
FORMAT = 2
FIT_KEY, SCORES_KEY, MODELLED_KEY = "scsteer", "X_sae", "scsteer_modelled"
DESCRIPTION_FILE, WEIGHTS_FILE = "scsteer.json", "scsteer.safetensors"
