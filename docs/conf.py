"""Sphinx settings. The build runs the tutorials, and needs no network."""

import os
import re
from contextlib import redirect_stdout, suppress
from io import StringIO

from docutils import nodes
from sphinx.util.docutils import SphinxDirective

import scsteer
from scsteer.cli import main

project, author, release = "scsteer", "scsteer developers", scsteer.__version__
copyright = author
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "sphinx_copybutton"]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
nitpicky = True

myst_enable_extensions = ["colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "cache"
nb_execution_timeout = 600
nb_execution_show_tb = True
nb_merge_streams = True
# The tutorials' kernels inherit this. A progress bar would be printed once for each of its steps.
os.environ["TQDM_DISABLE"] = "1"

default_role = "literal"
autodoc_typehints = "none"
napoleon_use_ivar = True
# As a custom section, "Returns" is read as prose and not as a list of types.
napoleon_custom_sections = ["Returns"]

html_theme = "sphinx_book_theme"
html_title = "scsteer"
html_theme_options = {"navbar_persistent": [], "use_download_button": False, "use_fullscreen_button": False}


class CommandHelp(SphinxDirective):
    """The `--help` of the named subcommands, each folded away under its name."""

    required_arguments, final_argument_whitespace = 1, True

    def run(self):
        parts = []
        for name in self.arguments[0].split():
            with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
                main([name, "--help"])
            parts += [
                nodes.raw("", f"<details><summary><code>scsteer {name}</code></summary>", format="html"),
                nodes.literal_block(text=printed.getvalue(), language="text"),
                nodes.raw("", "</details>", format="html"),
            ]
        return parts


def as_rst(app, what, name, obj, options, lines):
    """Docstrings are written to be read as they are, so escape what Sphinx would take for markup."""
    for number, line in enumerate(lines):
        line = re.sub(r"`[^`]*`|\|", lambda found: r"\|" if found[0] == "|" else found[0], line)
        lines[number] = re.sub(r":func:`(\w+)`", r":func:`.\1`", line)
    if what in ("attribute", "data", "property") and lines:
        # napoleon reads all before the first colon as a type.
        lines[0] = lines[0].replace(": ", " — ")


def setup(app):
    app.connect("autodoc-process-docstring", as_rst, priority=400)
    app.add_directive("command-help", CommandHelp)
