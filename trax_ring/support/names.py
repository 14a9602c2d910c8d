"""Users' names of columns and classes, as all readers compare and number them."""

import unicodedata

UNKNOWN = -1
"""The id of a class or category that training never saw. A class so numbered is a miss."""


def folded(name: object) -> str:
    """A name without the differences that people seldom mean: case, spaces, forms of letters."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())
