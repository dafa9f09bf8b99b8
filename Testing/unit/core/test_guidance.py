import numpy as np
import pytest

from dualstream.core.guidance import Guidance
from dualstream.errors import InputError


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"landmarks": (np.zeros((2, 3)), np.zeros((3, 3)))}, r"landmarks.*\(2, 3\).*\(3, 3\)"),
        ({"landmarks": (np.zeros((1, 3)), np.full((1, 3), np.nan))}, "not finite"),
        ({"landmarks": (np.zeros((2001, 3)),) * 2}, "2001 pairs"),
        ({"target_organ": "heart"}, "'heart' is not one of liver"),
    ],
)
def test_guidance_rejects_invalid_value(arguments, message):
    with pytest.raises(InputError, match=message):
        Guidance(**arguments)
