"""The FCIDUMP format of Knowles and Handy, as quantum chemistry programs really write it."""

import contextlib
import io
import os
import re

import numpy as np

from qsurrogate._checks import check_range
from qsurrogate.chemistry.integrals import Integrals, check_orbitals
from qsurrogate.chemistry.listing import Listing
from qsurrogate.chemistry.text import Line, lines_of, number
from qsurrogate.errors import InputError

_END = re.compile(r"[&$]END|/|[&$]\s*$", re.IGNORECASE)
_ROW = np.dtype([("value", float), ("indices", int, 4)])
_TRUE = {"1", "T", "TRUE"}
# The spins of the four indices in each of Molpro's blocks, and how many of the indices it uses
_BLOCK_SPINS = np.array([[0, 0, 0, 0], [1, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0, 0], [1, 1, 0, 0], [0] * 4, [0] * 4])
_BLOCK_INDICES = np.array([4, 4, 4, 2, 2, 0, 0])


def read_fcidump(
    path: str | os.PathLike[str], *, spin: int | None = None, constant: float | None = None, symmetry: int | None = None
) -> Integrals:
    """Reads real integrals, restricted or in any of the three unrestricted layouts.

    Args:
        path: the file.
        spin: electrons with spin up minus those with spin down, in place of the header's MS2.
        constant: the constant energy, for a file with no line for it.
        symmetry: 8 for real orbitals, and 4 for complex ones, where (pq|rs) need not equal (qp|rs). By default it is
            4 if the header or the entries show that.

    Returns:
        The `Integrals`, over at most 32 spatial orbitals.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "dimer")
        ...     _ = path.write_text("&FCI NORB=2,NELEC=2 /\\n4 1 1 1 1\\n4 2 2 2 2\\n-1 2 1 0 0")
        ...     qs.chemistry.read_fcidump(path, constant=0).one_body[0].tolist()
        [[0.0, -1.0], [-1.0, 0.0]]
    """
    check_range("constant", constant, optional=True)
    if symmetry not in (None, 4, 8):
        raise InputError(f"`symmetry` must be 4 or 8, but is {symmetry!r}.")
    lines = [line for line in lines_of(path, comments="!#") if line.text]
    if not lines or not re.match(r"[&$]\s*FCI", lines[0].text, re.IGNORECASE):
        raise InputError(f"{lines[0].place if lines else path}: an FCIDUMP file starts with &FCI.")
    end = next((count for count, line in enumerate(lines, 1) if _END.search(line.text)), None)
    if end is None or end == len(lines):
        cause = "no integral follows the header" if end else "the header never ends with &END or /"
        raise lines[-1].error(f"{cause}. Is the file cut off?")
    header = _Header(lines[:end])
    check_orbitals(header.integer("NORB", minimum=1) // (1 + header.flag("UHF")))
    listing = _entries(lines[end:], header.integer("NORB", minimum=1))
    closing = np.flatnonzero(~listing.indices.any(1))
    in_blocks = header.flag("IUHF") or len(closing) > 1
    constant = _constant(listing, closing, 6 if in_blocks else 1, constant)
    listing, size, directions = _in_blocks(header, listing, closing) if in_blocks else _in_one_list(header, listing)
    one, two = listing.tables(size, directions, symmetry or (4 if header.shows_complex_orbitals() else None))
    return Integrals(constant, one, two, header.electrons(size, spin))


class _Header:
    def __init__(self, lines: list[Line]) -> None:
        self.lines, self.text = lines, " ".join(line.text for line in lines).upper()
        pairs = re.findall(r"(\w+)\s*=\s*([^\s,/&$]*)", self.text)
        self.values = dict(pairs)
        for name, value in pairs:
            if value != self.values[name]:
                raise self.line(name).error(f"{name} is given as both {value} and {self.values[name]}.")
        if self.flag("TREL"):
            raise self.line("TREL").error("relativistic, complex integrals are not supported.")
        if "ISYM" in self.values and self.integer("ISYM", minimum=0) > 1:
            raise self.line("ISYM").error(
                f"ISYM={self.values['ISYM']} asks for a state of one spatial symmetry, which cannot be fixed here. "
                "For the lowest state of any symmetry, set ISYM=0."
            )

    def line(self, name: str) -> Line:
        return next((line for line in self.lines if re.search(rf"\b{name}\b", line.text.upper())), self.lines[0])

    def flag(self, name: str) -> bool:
        return self.values.get(name, "").strip(".") in _TRUE

    def shows_complex_orbitals(self) -> bool:
        momenta = re.search(r"\bSYMLZ\s*=([-+*,\d\s]*)", self.text)
        return bool(momenta and re.search("[1-9]", re.sub(r"\d+\*", "", momenta[1]))) or self.flag("IGENERAL")

    def integer(self, name: str, minimum: int) -> int:
        value = self.values.get(name, "")
        if not re.fullmatch(r"[+-]?\d{1,9}", value) or int(value) < minimum:
            raise self.line(name).error(f"the header needs {name}, as an integer of at least {minimum}.")
        return int(value)

    def electrons(self, size: int, spin: int | None) -> tuple[int, int]:
        total = self.integer("NELEC", minimum=0)
        given = "MS2" if spin is None else "spin"
        if spin is None:
            spin = self.integer("MS2", minimum=-total) if "MS2" in self.values else total % 2
        if (total + spin) % 2 or abs(spin) > total:
            raise self.line("MS2").error(
                f"{given}={spin} contradicts NELEC={total}. Give the spin, as electrons up minus down: "
                f"`--spin {total % 2}` or `spin={total % 2}` is the lowest."
            )
        if total + abs(spin) > 2 * size:
            raise self.line("NELEC").error(f"{size} orbitals cannot hold {total} electrons with {given}={spin}.")
        return (total + spin) // 2, (total - spin) // 2


def _rows(body: list[Line]) -> np.ndarray:
    """NumPy reads the usual forms at once. Only if that fails does each line get a closer look."""
    with contextlib.suppress(ValueError):
        text = "\n".join([line.text for line in body]).upper().replace("D", "E")
        rows = np.loadtxt(io.StringIO(text), _ROW, ndmin=1)
        if np.isfinite(rows["value"]).all() and rows["indices"].min() >= 0:
            return rows
    return np.array([_row(line) for line in body], _ROW)


def _row(line: Line) -> tuple[float, list[int]]:
    if line.text.startswith("("):
        raise line.error("complex integrals are not supported.")
    words = line.text.replace(",", " ").split()
    if len(words) != 5 or not all(re.fullmatch(r"\d{1,9}", word) for word in words[1:]):
        raise line.error("expected a value and four indices. Is the file cut off?")
    return number(line, words[0]), [int(word) for word in words[1:]]


def _entries(body: list[Line], size: int) -> Listing:
    indices = (rows := _rows(body))["indices"]
    listing, used = Listing(body, rows["value"], indices), np.count_nonzero(indices, axis=1)
    if indices.max() not in (*range(size + 1), 2 * size):
        listing.refuse(indices.max(1) > size, f"an index is above NORB={size}.")
    listing.refuse((used == 3) | (np.diff(np.sign(indices)) > 0).any(1), "these indices name no integral.")
    return listing


def _constant(listing: Listing, closing: np.ndarray, expected: int, given: float | None) -> float:
    """The last of the `expected` lines with four zero indices holds it."""
    if len(closing) == expected:
        listed, line = float(listing.values[closing[-1]]), listing.lines[closing[-1]]
        if given not in (None, listed):
            raise line.error(f"the file has the constant energy {listed}, so leave out the option that gives {given}.")
        return listed
    if len(closing) != expected - 1:
        raise listing.lines[-1].error(
            f"{len(closing)} lines have four zero indices. A restricted file has 1, and one in blocks has 6. "
            "Is the file cut off, or are two files joined?"
        )
    if given is None:
        raise listing.lines[-1].error(
            "the file ends before the constant energy. Is it cut off? If it is whole, give the constant, as in "
            "`--constant 0` or `constant=0`."
        )
    return float(given)


def _in_one_list(header: _Header, listing: Listing) -> tuple[Listing, int, int]:
    """The listing with spin up numbered first, the number of orbitals, and that of the spins which it tells apart."""
    size, indices = header.integer("NORB", minimum=1), listing.indices
    if indices.max() <= size:
        if not header.flag("UHF"):
            return listing, size, 1
        if size % 2:
            raise header.line("UHF").error(f"with UHF, NORB counts spin orbitals, but it is odd ({size}).")
        size //= 2
    # The spins alternate or come in halves, and no integral couples them.
    pairs = indices[listing.values != 0].reshape(-1, 2)
    if not (pairs.all(1) & (pairs.sum(1) % 2 == 1)).any():
        indices = np.where(indices > 0, (indices + 1) // 2 + size * (1 - indices % 2), 0)
    return listing._replace(indices=indices), size, 2


def _in_blocks(header: _Header, listing: Listing, closing: np.ndarray) -> tuple[Listing, int, int]:
    """The same for Molpro's layout: up-up, down-down, up-down, up, down and the constant, each closed by zeros."""
    size, indices = header.integer("NORB", minimum=1), listing.indices
    blocks, used = np.searchsorted(closing, np.arange(len(indices))), np.count_nonzero(indices, axis=1)
    stray = (used > 1) & ((used != _BLOCK_INDICES[blocks]) | (indices.max(1) > size))
    listing.refuse(stray, "this integral does not belong in its block of the unrestricted file.")
    return listing._replace(indices=np.where(indices > 0, indices + size * _BLOCK_SPINS[blocks], 0)), size, 2
