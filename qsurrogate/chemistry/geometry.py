"""Atoms, and the names of their elements."""

from collections.abc import Iterable, Mapping

from qsurrogate.errors import InputError, TooLargeError

Atom = tuple[str, tuple[float, ...]]

MAX_BASIS_FUNCTIONS = 400
# Protein files and force fields give these names to atoms of the element that their first letter stands for.
_LABELS = "CA CD CE CF CM CN CO CR CS CU HE HF HG HO HS NA NB ND NE NH NI NO NP OG OS PA PB SG"


class Geometry(list[Atom]):
    """A list of atoms, with what their file says about the electrons.

    Attributes:
        stated: `charge` and `spin`, where the file gives them.
        doubts: a message for each of the two that the file mentions unclearly.
    """

    def __init__(self, atoms: Iterable[Atom], stated: Mapping[str, int], doubts: Mapping[str, str]) -> None:
        super().__init__(atoms)
        self.stated, self.doubts = stated, doubts

    def setting(self, name: str, given: int | None) -> int | None:
        if given is None and name in self.doubts:
            raise InputError(self.doubts[name])
        return self.stated.get(name) if given is None else given


def check_atoms(count: int) -> None:
    if count > MAX_BASIS_FUNCTIONS:
        raise TooLargeError(f"{count} atoms need more than the limit of {MAX_BASIS_FUNCTIONS} basis functions.")


def element(label: str) -> str:
    """The symbol for an atomic number, or for a symbol in any case with any digits after it."""
    from pyscf.data.elements import ELEMENTS

    letters = label.rstrip("0123456789")
    symbol = letters.capitalize() or {str(z): name for z, name in enumerate(ELEMENTS)}.get(label)
    symbol = "H" if symbol in ("D", "T") else symbol  # Isotopes have the same electrons.
    if symbol not in ELEMENTS[1:]:
        raise InputError(f"{label[:40]!r} is not an element.")
    if letters != symbol and letters.upper() in _LABELS.split():
        raise InputError(f"the label {label[:40]!r} is ambiguous. Write {letters[0].upper()} or {symbol}.")
    return str(symbol)
