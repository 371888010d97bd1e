"""Geometries in the XYZ format."""

import itertools
import math
import os
import re

from scipy import constants

from qsurrogate.chemistry import titles
from qsurrogate.chemistry.geometry import MAX_BASIS_FUNCTIONS, Atom, Geometry, check_atoms, element
from qsurrogate.chemistry.text import Line, lines_of, number, real
from qsurrogate.errors import InputError

_UNITS = {"angstrom": 1, "bohr": constants.value("Bohr radius") / constants.angstrom, "nm": 10, "pm": 0.01}
_PROPERTIES = re.compile(r"""\bProperties\s*=\s*["']?([\w:]+)""", re.IGNORECASE)
_QM9_TAIL = 3  # lines of frequencies, SMILES and InChI


def read_xyz(path: str | os.PathLike[str], *, units: str | None = None) -> Geometry:
    """Reads one geometry. The count and the title at the top may be left out.

    Args:
        path: the file.
        units: of its coordinates: "angstrom", "bohr", "nm" or "pm". By default ångström, if the file mentions no other.

    Returns:
        A list of pairs of an element and its three coordinates in ångström. It carries any charge and multiplicity in
        the title on to `molecule`, which a list made from it does not.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "ion.xyz").write_text("1\\ncharge=1\\nLi 0 0 0")
        ...     atoms = qs.chemistry.read_xyz(pathlib.Path(folder, "ion.xyz"))
        >>> atoms, atoms.stated
        ([('Li', (0.0, 0.0, 0.0))], {'charge': 1})
    """
    if units not in (None, *_UNITS):
        raise InputError(f"`units` must be one of {', '.join(_UNITS)}, but is {units!r}.")
    lines = lines_of(path, comments="#")
    if not (filled := [line for line in lines if line.text]):
        raise InputError(f"{path} lists no atom.")
    count, title, rows = _parts(filled)
    # A file with more rows is refused below, so the rest of it need not be searched.
    beyond = rows[MAX_BASIS_FUNCTIONS + _QM9_TAIL :]
    written = [line for line in lines[: beyond[0].number if beyond else None] if line.text or line.comment]
    # Comments count as part of the title as far as the first atom. Any may name the unit.
    remarks = [
        line._replace(text=f"{'' if _looks_like_atom(line) else line.text} {line.comment}".strip()) for line in written
    ]
    remarks = [line._replace(text=_PROPERTIES.sub("", line.text)) for line in remarks if line.text]
    notes = [line for line in remarks if not rows or line.number < rows[0].number]
    titles.check_not_periodic(notes)
    if units is None:
        titles.check_angstrom(remarks)
    columns = _columns(title)
    if title and _is_qm9(title) and count and len(rows) <= count + _QM9_TAIL:
        rows = rows[:count]
    if count is not None and len(rows) > count:
        raise rows[count].error(f"the file goes on after its {count} atoms. It must hold one geometry, with no cell.")
    # A long file of something else is told so, by the error of its first lines.
    atoms = [_atom(line, columns, _UNITS[units or "angstrom"]) for line in rows[:MAX_BASIS_FUNCTIONS]]
    check_atoms(len(rows))
    if len(atoms) < (count or 1):
        raise filled[-1].error(f"the file ends after {len(atoms)} of {count} atoms.")
    stated, doubts = titles.electrons(notes)
    return Geometry(atoms, stated, {k: v for k, v in _in_columns(title, rows).items() if k not in stated} | doubts)


def _parts(lines: list[Line]) -> tuple[int | None, Line | None, list[Line]]:
    """The count of atoms, the title, and the lines after those."""
    first, *rows = lines
    if not re.fullmatch(r"\d{1,9}", first.text):
        return None, None, lines
    count = int(first.text)
    # The title is free text on the next line. It may be blank, or missing altogether.
    signs = [not _looks_like_atom(rows[0]), rows[0].number == first.number + 1, len(rows) > count] if rows else []
    if sum(signs) < 2:
        return count, None, rows
    if _looks_like_atom(rows[0]):
        raise rows[0].error(f"this is either a title or one atom more than the {count} on line {first.number}.")
    return count, rows[0], rows[1:]


def _is_qm9(title: Line) -> bool:
    return bool(re.match(r"gdb\s+\d", title.text, re.IGNORECASE))


def _declared(title: Line | None) -> dict[str, int]:
    """Where each property starts that the title of an extended XYZ file names."""
    declared = _PROPERTIES.search(title.text) if title else None
    fields = re.findall(r"(\w+):[srli]:(\d{1,3})", declared[1].lower()) if declared else []
    starts = itertools.accumulate((int(width) for _, width in fields), initial=0)
    return {name: start for (name, _), start in zip(fields, starts, strict=False)}


def _columns(title: Line | None) -> tuple[int, int] | None:
    """The columns of the element and of x, if the title declares a layout."""
    if not title or not (places := _declared(title)):
        return (0, 1) if title and _is_qm9(title) else None
    if "pos" not in places or not places.keys() & {"species", "z"}:
        raise title.error("`Properties` must name the columns `species` and `pos`.")
    return places.get("species", places.get("z", 0)), places["pos"]


def _in_columns(title: Line | None, rows: list[Line]) -> dict[str, str]:
    """Doubts from charges or magnetic moments of the atoms that do not add up to zero."""
    doubts = {}
    for column, start in _declared(title).items():
        total = sum(real(word) for row in rows for word in _words(row)[start : start + 1])
        name = "charge" if "charge" in column else "spin" if "magmom" in column else None
        if name and abs(total) > 0.5:
            doubts[name] = str(rows[0].error(f"{column} add up to {total:.3g}. Give `--{name}` or `{name}=`."))
    return doubts


def _words(line: Line) -> list[str]:
    return re.split(r"\s*,\s+|\s+" if len(line.text.split()) >= 4 else r"\s*,\s*", line.text)


def _looks_like_atom(line: Line) -> bool:
    label, *rest = _words(line)
    numbers = len(rest) >= 3 and not any(math.isnan(real(word)) for word in rest[:3])
    return numbers and bool(re.fullmatch(r"[A-Za-z]{1,2}\d*|\d{1,3}", label))


def _atom(line: Line, columns: tuple[int, int] | None, scale: float) -> Atom:
    words, (label, x) = _words(line), columns or (0, 1)
    if len(words) < max(label + 1, x + 3) or ("," in line.text and len(words) > 4 and not columns):
        raise line.error("expected an element and three coordinates.")
    if re.fullmatch(r"tv|vec\d", words[label].lower()):
        raise line.error("this is a vector of a periodic cell, and only lone molecules are supported.")
    try:
        symbol = element(words[label])
    except InputError as error:
        raise line.error(str(error)) from None
    if not columns and len(words) > 4 and not math.isnan(real(words[4])):
        raise line.error(
            "there is an extra column, so it is unclear which are the coordinates. Remove it, or name the columns in "
            "the title, as in Properties=species:S:1:pos:R:3:other:R:1."
        )
    return symbol, tuple(scale * number(line, word) for word in words[x : x + 3])
