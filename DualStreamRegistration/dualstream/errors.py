"""The exceptions that users see.

A message is one line with the cause and, if there is one, the remedy. It contains no path and no command-line flag:
the path is an attribute, and a parameter is named in backticks, so that each interface can format or omit them.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike

_PARAMETER_REFERENCE = re.compile(r"`([a-z_]+)`")


class DualStreamError(Exception):
    """Base class of every error meant for users.

    Args:
        message: The cause and the remedy.
        path: The file at fault, or the name of an object in memory.
        line: The line number in that file.
        parameter: The parameter whose value is at fault.
    """

    def __init__(
        self,
        message: str,
        *,
        path: str | PathLike[str] | None = None,
        line: int | None = None,
        parameter: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message, self.path, self.line, self.parameter = message, path, line, parameter

    def format(self, format_parameter: Callable[[str], str] = "`{}`".format, include_path: bool = True) -> str:
        """Return the message after its subject: the path or, without one, the parameter."""
        message = _PARAMETER_REFERENCE.sub(lambda match: format_parameter(match[1]), self.message)
        subject = self.path if include_path and self.path else self.parameter and format_parameter(self.parameter)
        location = ", ".join(str(part) for part in (subject, self.line and f"line {self.line}") if part)
        return f"{location}: {message}" if location else message

    def __str__(self) -> str:
        return self.format()


class InputError(DualStreamError):
    """A scan, contour, setting or path that cannot be used."""


class WeightsError(DualStreamError):
    """A weights file that is missing, corrupt or made for another network."""


class FailedRegistrationError(DualStreamError):
    """An export from a registration whose verdict is ``failed``."""


@contextmanager
def attribute_errors(parameter: str, **renamed_parameters: str) -> Iterator[None]:
    """Attribute errors in the block to ``parameter``, and replace a callee's parameter names by the caller's."""
    try:
        yield
    except DualStreamError as error:
        if error.parameter is None or error.parameter in renamed_parameters:
            error.parameter = renamed_parameters.get(error.parameter or "", parameter)
        error.message = _PARAMETER_REFERENCE.sub(
            lambda match: f"`{renamed_parameters.get(match[1], match[1])}`", error.message
        )
        raise
