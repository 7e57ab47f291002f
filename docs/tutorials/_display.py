"""How the tutorials' tables and warnings look on the page. Each runs this in a hidden cell."""

import warnings
from textwrap import fill

import pandas as pd

pd.options.display.notebook_repr_html = False
pd.set_option("display.max_colwidth", 34, "display.width", 100, "display.float_format", "{:.3g}".format)
warnings.filterwarnings("ignore", "IProgress not found")
warnings.formatwarning = lambda message, *_, **__: fill(f"Warning: {message}", 84) + "\n"
