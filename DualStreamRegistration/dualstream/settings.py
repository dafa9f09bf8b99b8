"""The settings that the command line, the Python API and the panel share."""

from dataclasses import dataclass
from pathlib import Path

from .errors import InputError

PRESETS = ("accurate", "fast", "paper", "rigid")
DEVICES = ("auto", "cuda", "cpu")
MODALITIES = ("ct", "mr")


@dataclass(frozen=True)
class Settings:
    preset: str = PRESETS[0]
    device: str = DEVICES[0]
    weights: Path | None = None
    """A directory written by ``dualstream train``. ``None`` selects the shipped weights."""
    keep_streams: bool = False
    """Whether to return the field of each stream too."""

    def __post_init__(self) -> None:
        for name, choices in (("preset", PRESETS), ("device", DEVICES)):
            if getattr(self, name) not in choices:
                raise InputError(f"{getattr(self, name)!r} is not one of {', '.join(choices)}", parameter=name)
