import pickle

import pytest

from dualstream.errors import InputError, attribute_errors


def make_error():
    return InputError("choose one with `series`", path="Doe/ct", line=3, parameter="series")


def test_str_starts_with_path_and_line():
    assert str(make_error()) == "Doe/ct, line 3: choose one with `series`"


def test_format_can_replace_path_by_parameter():
    assert make_error().format("<{}>".format, include_path=False) == "<series>, line 3: choose one with <series>"


def test_error_survives_pickling():
    assert vars(pickle.loads(pickle.dumps(make_error()))) == vars(make_error())


def test_attribute_errors_sets_missing_parameter():
    with pytest.raises(InputError) as raised, attribute_errors("fixed"):
        raise InputError("empty")
    assert raised.value.parameter == "fixed"


def test_attribute_errors_renames_parameter():
    with pytest.raises(InputError) as raised, attribute_errors("fixed", series="fixed_series"):
        raise make_error()
    assert (raised.value.parameter, raised.value.message) == ("fixed_series", "choose one with `fixed_series`")
