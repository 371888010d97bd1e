"""The FCIDUMP format of Knowles and Handy, as quantum chemistry programs really write it."""

import os
import re
from collections.abc import Callable

import numpy as np

from qsurrogate.chemistry.integrals import Integrals, check_orbitals
from qsurrogate.chemistry.text import Line, lines_of, number
from qsurrogate.errors import InputError

_END = re.compile(r"[&$]END|/|[&$]\s*$", re.IGNORECASE)
_TRUE = {"1", "T", "TRUE"}


def read_fcidump(path: str | os.PathLike[str], *, spin: int | None = None) -> Integrals:
    """Real integrals, restricted or in any of the three unrestricted layouts.

    Args:
        spin: electrons with spin up minus those with spin down, in place of the header's MS2.
    """
    lines = [line for line in lines_of(path, comments="!#") if line.text]
    if not lines or not re.match(r"[&$]\s*FCI", lines[0].text, re.IGNORECASE):
        raise InputError(f"{lines[0].place if lines else path}: an FCIDUMP file starts with &FCI.")
    end = next((count for count, line in enumerate(lines, 1) if _END.search(line.text)), None)
    if end is None:
        raise lines[-1].error("the header never ends with &END or /. Is the file cut off?")
    header, body = _Header(lines[:end]), lines[end:]
    if header.flag("TREL"):
        raise header.line("TREL").error("relativistic, complex integrals are not supported.")
    size, spin_orbitals = header.integer("NORB", minimum=1), header.flag("UHF")
    check_orbitals(size // 2 if spin_orbitals else size)
    entries = [_entry(line, 2 * size) for line in body]
    constants = [place for place, (_, indices) in enumerate(entries) if not any(indices)]
    if not constants:
        raise lines[-1].error(
            "the file ends before the constant energy. Is it cut off? If there is none, add the line '0.0 0 0 0 0'."
        )
    highest = max(max(indices) for _, indices in entries)
    if header.flag("IUHF") or len(constants) > 1:
        return _from_blocks(header, body, entries, constants, spin)
    if highest > size and highest != 2 * size:
        line = next(line for line, (_, indices) in zip(body, entries, strict=True) if max(indices) > size)
        raise line.error(f"an index is above NORB={size}.")
    if spin_orbitals and highest <= size and size % 2:
        raise header.line("UHF").error(f"with UHF, NORB counts spin orbitals, but it is odd ({size}).")
    tables = _Tables(
        size if highest > size or not spin_orbitals else size // 2,
        restricted=not spin_orbitals and highest <= size,
    )
    order = _spin_order(entries, tables.size) if not tables.restricted else lambda index: (0, index - 1)
    for line, (value, indices) in zip(body, entries, strict=True):
        tables.put(line, value, [order(index) for index in indices if index])
    return tables.integrals(entries[constants[0]][0], header.electrons(tables.size, spin), lines[-1])


class _Header:
    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        pairs = re.findall(r"(\w+)\s*=\s*([^\s,/&$]*)", " ".join(line.text for line in lines).upper())
        self.values = dict(pairs)
        for name, value in pairs:
            if value != self.values[name]:
                raise self.line(name).error(f"{name} is given as both {value} and {self.values[name]}.")

    def line(self, name: str) -> Line:
        return next((line for line in self.lines if re.search(rf"\b{name}\b", line.text.upper())), self.lines[0])

    def flag(self, name: str) -> bool:
        return self.values.get(name, "").strip(".") in _TRUE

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


Entry = tuple[float, tuple[int, ...]]


def _entry(line: Line, highest: int) -> Entry:
    words = line.text.replace(",", " ").split()
    if line.text.startswith("("):
        raise line.error("complex integrals are not supported.")
    if len(words) != 5 or not all(re.fullmatch(r"\d{1,9}", word) for word in words[1:]):
        raise line.error("expected a value and four indices. Is the file cut off?")
    indices = tuple(map(int, words[1:]))
    if max(indices) > highest:
        raise line.error(f"an index is above NORB={highest // 2}.")
    used = np.count_nonzero(indices)
    if used == 3 or any(indices[used:]):
        raise line.error(f"the indices {indices} name no integral.")
    return number(line, words[0]), indices


def _spin_order(entries: list[Entry], size: int) -> Callable[[int], tuple[int, int]]:
    """Index -> (spin, orbital): the spins alternate or come in halves, and no integral couples them."""

    def alternating(index: int) -> tuple[int, int]:
        return (index - 1) % 2, (index - 1) // 2

    def halves(index: int) -> tuple[int, int]:
        return divmod(index - 1, size)

    pairs = {pair for value, indices in entries if value for pair in (indices[:2], indices[2:]) if all(pair)}
    return alternating if all(alternating(p)[0] == alternating(q)[0] for p, q in pairs) else halves


def _from_blocks(
    header: _Header, body: list[Line], entries: list[Entry], constants: list[int], spin: int | None
) -> Integrals:
    """Molpro's layout: up-up, down-down, up-down, up, down and the constant, each closed by zero indices."""
    if len(constants) != 6:
        raise body[constants[-1]].error(
            f"{len(constants)} lines have four zero indices. A restricted file has 1, and one in blocks has 6. "
            "Is the file cut off, or are two files joined?"
        )
    tables = _Tables(header.integer("NORB", minimum=1), restricted=False)
    layouts = [(0, 0, 0, 0), (1, 1, 1, 1), (0, 0, 1, 1), (0, 0), (1, 1), (), ()]
    for place, (line, (value, indices)) in enumerate(zip(body, entries, strict=True)):
        spins, used = layouts[np.searchsorted(constants, place)], [index - 1 for index in indices if index]
        if len(used) > 1 and (len(used) != len(spins) or max(used) >= tables.size):
            raise line.error("this integral does not belong in its block of the unrestricted file.")
        tables.put(line, value, list(zip(spins, used, strict=False)))
    return tables.integrals(entries[constants[-1]][0], header.electrons(tables.size, spin), body[-1])


class _Tables:
    """Integrals by their spin orbitals. One that is repeated is assigned, never added."""

    def __init__(self, size: int, restricted: bool) -> None:
        self.size, self.restricted = size, restricted
        self.seen: dict[tuple[tuple[tuple[int, int], ...], ...], tuple[float, Line]] = {}

    def put(self, line: Line, value: float, orbitals: list[tuple[int, int]]) -> None:
        if len(orbitals) < 2:  # the constant, or an orbital's energy
            return
        pairs = tuple(sorted(tuple(sorted(orbitals[at : at + 2])) for at in range(0, len(orbitals), 2)))
        if any(first[0] != second[0] for first, second in pairs):
            if value:
                raise line.error("this integral couples opposite spins, which is not supported.")
            return
        earlier, where = self.seen.setdefault(pairs, (value, line))
        if abs(earlier - value) > 1e-6:
            raise line.error(f"{value} contradicts {earlier}, given for the same integral on line {where.number}.")

    def integrals(self, constant: float, electrons: tuple[int, int], last: Line) -> Integrals:
        one, two = np.zeros((2, self.size, self.size)), np.zeros((3, *(self.size,) * 4))
        for pairs, (value, _) in self.seen.items():
            (spin, p), (_, q) = pairs[0]
            if len(pairs) == 1:
                one[spin, [p, q], [q, p]] = value
                continue
            (other, r), (_, s) = pairs[1]
            left, right = ([p, q, p, q], [q, p, q, p]), ([r, r, s, s], [s, s, r, r])
            two[spin + other, *left, *right] = value
            if spin == other:
                two[spin + other, *right, *left] = value
        if self.restricted:
            one[1], two[1:] = one[0], two[0]
        if not any(len(pairs) == 1 for pairs in self.seen):
            raise last.error("the file has no one-electron integral. Is it cut off?")
        return Integrals(constant, one, two, electrons)
