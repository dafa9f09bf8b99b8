"""Comparison of the names that users give to segments, points and organs."""

import re
import unicodedata


def normalize_name(name: str) -> str:
    """Ignore case, spacing and Unicode form, and reduce Slicer's default name ``Segment_3`` to the value ``3``."""
    words = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()
    return re.sub(r"^(segment|label) ?(?=\d+$)", "", " ".join(words))
