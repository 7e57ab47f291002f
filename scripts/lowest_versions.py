"""Print each dependency at its declared lower bound, for `pip install $(python scripts/lowest_versions.py)`."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for need in project["dependencies"]:
    print(need.replace(">=", "=="))
