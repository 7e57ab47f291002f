"""Moving one group of cells to another: the test that they differ, the search on some cells, the score on others."""

from scsteer.results.towards.combination import find_combination
from scsteer.results.towards.groups import Groups

__all__ = ["Groups", "find_combination"]
