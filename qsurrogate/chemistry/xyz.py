"""Geometries in the XYZ format."""

import os
import re

from qsurrogate.chemistry.molecules import MAX_BASIS_FUNCTIONS, check_atoms
from qsurrogate.chemistry.text import Line, lines_of, number
from qsurrogate.errors import InputError

Atom = tuple[str, tuple[float, ...]]


def read_xyz(path: str | os.PathLike[str]) -> list[Atom]:
    """The atoms of one geometry in ångström. The count and the title at the top may be left out."""
    lines = [line for line in lines_of(path, comments="#") if line.text]
    if not lines:
        raise InputError(f"{path} lists no atom.")
    if not re.fullmatch(r"\d{1,9}", lines[0].text):
        return _atoms(lines)
    first, *rows = lines
    count = int(first.text)
    # The title is free text on the next line. It may be blank, or missing altogether.
    signs = [not _looks_like_atom(rows[0]), rows[0].number == first.number + 1, len(rows) > count] if rows else []
    if sum(signs) >= 2:
        title = rows.pop(0)
        if _looks_like_atom(title):
            raise title.error(f"this is either a title or one atom more than the {count} on line {first.number}.")
        if re.search(r"\b(bohrs?|atomic units)\b", title.text, re.IGNORECASE):
            raise title.error("the title says that lengths are in bohr. Convert them to ångström.")
    if len(rows) > count:
        raise rows[count].error(f"the file goes on after its {count} atoms. It must hold one geometry.")
    atoms = _atoms(rows)
    if len(atoms) < count or not count:
        raise lines[-1].error(f"the file ends after {len(atoms)} of {count} atoms.")
    return atoms


def _atoms(lines: list[Line]) -> list[Atom]:
    # A long file of something else is told so, by the error of its first lines.
    atoms = [_atom(line) for line in lines[:MAX_BASIS_FUNCTIONS]]
    check_atoms(len(lines))
    return atoms


def _looks_like_atom(line: Line) -> bool:
    try:
        _atom(line)
    except InputError:
        return False
    return True


def _atom(line: Line) -> Atom:
    from pyscf.data.elements import ELEMENTS

    words = re.split(r"\s*,\s+|\s+", line.text) if len(line.text.split()) >= 4 else re.split(r"\s*,\s*", line.text)
    if len(words) < 4 or ("," in line.text and len(words) > 4):
        raise line.error("expected an element and three coordinates.")
    names = {**{str(z): name for z, name in enumerate(ELEMENTS)}, **{name.upper(): name for name in ELEMENTS}}
    symbol = names.get(words[0]) or names.get(words[0].upper().rstrip("0123456789"))
    if symbol not in ELEMENTS[1:]:
        raise line.error(f"{words[0][:40]!r} is not an element.")
    return str(symbol), tuple(number(line, word) for word in words[1:4])
