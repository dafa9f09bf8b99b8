"""The review section of the report. Imports only the standard library, for use in Slicer's own process."""

import datetime
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape

from ..errors import InputError

ACCURACY_LEVELS = (
    "Whole scan aligned",
    "Locally aligned",
    "Usable with risk of deformation",
    "Usable for diagnosis only",
    "Alignment not acceptable",
)
"""The registration uncertainty levels of AAPM TG-132, indexed by level."""


@dataclass(frozen=True)
class Review:
    """A reviewer's entries. Empty ones are rendered blank, to be filled in on paper."""

    reviewer: str = ""
    comment: str = ""
    accuracy_level: int | None = None
    """An index into `ACCURACY_LEVELS`."""
    identification: Mapping[str, str] = field(default_factory=dict)
    """Labels and values that identify the patient and series. Pass them only at the user's request."""
    date: datetime.date = field(default_factory=datetime.date.today)
    """Shown only together with `reviewer`."""

    def __post_init__(self) -> None:
        if self.accuracy_level not in (None, *range(len(ACCURACY_LEVELS))):
            raise InputError(f"accuracy_level is {self.accuracy_level!r}; expected 0 to {len(ACCURACY_LEVELS) - 1}")


def insert_review(page: str, review: Review) -> str:
    """Return the HTML report ``page`` with ``review`` below its title, in place of any earlier review.

    The identification of the page is kept if ``review`` has none.
    """
    levels = (
        f"<span><b>☒ {level}: {text}</b></span>"
        if level == review.accuracy_level
        else f"<span>☐ {level}: {text}</span>"
        for level, text in enumerate(ACCURACY_LEVELS)
    )
    entries = {
        "Reviewer": escape(review.reviewer),
        "Date of review": review.date.isoformat() if review.reviewer else "",
        "TG-132 accuracy level": " ".join(levels),
        "Comment": escape(review.comment),
    }
    page = _replace_section(page, "review", entries)
    identification = {escape(label): escape(value) for label, value in review.identification.items()}
    return _replace_section(page, "identification", identification) if identification else page


def _replace_section(page: str, name: str, entries: Mapping[str, str]) -> str:
    """Put a table of the HTML ``entries`` in place of the section ``name``, or else below the title."""
    rows = "".join(f"<tr><th>{label}</th><td>{value}</td></tr>" for label, value in entries.items())
    section = f'<section id="{name}"><table>{rows}</table></section>'
    page, count = re.subn(f'<section id="{name}">.*?</section>', lambda _: section, page, flags=re.DOTALL)
    return page if count else page.replace("</h1>", f"</h1>{section}", 1)
