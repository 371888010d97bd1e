"""Numbered lines of a text file, for messages that name the place."""

import math
import os
import pathlib
import re
from typing import NamedTuple

from qsurrogate.errors import InputError, TooLargeError

MAX_BYTES = 2**26
_REAL = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:(?:[EeDd]|\*\^)([+-]?\d+)|([+-]\d{3}))?")


class Line(NamedTuple):
    path: pathlib.Path
    number: int
    text: str
    comment: str

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.number}"

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}")


def lines_of(path: str | os.PathLike[str], comments: str) -> list[Line]:
    """Every line of a UTF-8 file, stripped. Its comment starts at the first of the characters `comments`."""
    path = pathlib.Path(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it in that encoding.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if len(text) > MAX_BYTES or text.count("\n") > MAX_BYTES // 32:
        raise TooLargeError(f"{path} is past the limit of 64 MiB or two million lines.")
    if not text.strip():
        raise InputError(f"{path} is empty.")
    parts = re.findall(f"^([^{comments}\n]*)(.*)", text, re.MULTILINE)
    return [Line(path, number, line.strip(), comment) for number, (line, comment) in enumerate(parts, 1)]


def real(word: str) -> float:
    """The number, or NaN. Fortran writes 1.5D-3, or 1.5-100 when the exponent is long, and Mathematica 1.5*^-3."""
    match = _REAL.fullmatch(word)
    return float(f"{match[1]}e{match[2] or match[3] or 0}") if match else math.nan


def number(line: Line, word: str) -> float:
    if not math.isfinite(value := real(word)):
        raise line.error(f"{word[:40]!r} is not a finite number.")
    return value
