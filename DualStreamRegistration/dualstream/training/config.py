"""What can be trained, and for how long. Imports no torch, so that the command line's help is fast."""

from dataclasses import dataclass

from ..errors import InputError


@dataclass(frozen=True)
class Budget:
    """Training ends after `steps` if given, which makes it repeatable, and otherwise after `minutes`."""

    minutes: float = 60.0
    steps: int | None = None
    batch_size: int | None = None
    """``None`` selects the trainer's default for the device."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not value > 0:
                raise InputError(f"must be above 0, not {value}", parameter=name)

    def get_progress(self, step: int, seconds: float) -> float:
        """The fraction of the budget that is used."""
        return step / self.steps if self.steps else seconds / (60 * self.minutes)


@dataclass(frozen=True)
class Method:
    """One way to train the streams."""

    streams: tuple[str, ...]
    similarity: str
    is_guided: bool = False


METHODS = {
    "guided": Method(("phi_o", "phi_s"), "ncc", is_guided=True),
    "paper": Method(("phi_o", "phi_s"), "ssim"),
    "m2u": Method(("phi_s",), "ssim"),
    "vm_ssim": Method(("phi_o",), "ssim"),
    "vm_mind": Method(("phi_o",), "mind"),
}
NETWORK_OPTIONS = {
    "anatomy": ("seed", "initial_weights"),
    "translation": ("seed", "width", "blocks", "plain"),
    "registration": ("seed", "width"),
}
"""The options that users can set for each network."""
