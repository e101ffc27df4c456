"""Published results, reproduced. Each module is a script on the public interface, to run or to copy.

A module's name is its name in ``orderparams reproduce``, with hyphens for underscores, and the first line of its
docstring describes it. Its ``main(folder)`` writes figures into the folder, and returns its claims.
"""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Claim(NamedTuple):
    """One row of a reproduction's table. The verdict is "holds", "partly holds", "does not hold" or "undecided"."""

    claim: str
    published: str
    theory: str
    simulation: str
    verdict: str


def write_table(claims: Sequence[Claim], folder: Path) -> str:
    """Write ``claims.csv`` and ``claims.md`` into `folder`, and return the Markdown."""
    with open(folder / "claims.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([Claim._fields, *claims])
    rows = [[name.capitalize() for name in Claim._fields], ["---"] * len(Claim._fields), *claims]
    table = "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in rows)
    (folder / "claims.md").write_text(table, encoding="utf-8")
    return table
