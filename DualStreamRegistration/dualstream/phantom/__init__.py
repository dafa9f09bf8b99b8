"""A synthetic abdomen as a CT and a T1-weighted MR that differ by a known transform. Needs only numpy."""

from .anatomy import ORGANS
from .scans import Phantom, make_phantom

__all__ = ["ORGANS", "Phantom", "make_phantom"]
