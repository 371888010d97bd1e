"""What the title and the comments of an XYZ file say about its unit, cell, charge and spin."""

import re
import unicodedata

from qsurrogate.chemistry.text import Line

_MULTIPLETS = ("singlet", "doublet", "triplet", "quartet", "quintet", "sextet", "septet")
_IS = r"""["']?\s*[=:]?\s*["']?"""
_WHOLE = r"(?:\.0*)?(?![\d/]|\.\d)"
_UNIT = (
    r"\bbohrs?\b|\b(?:nano|pico)met(?:er|re)s?\b|\batomic units?\b|\ba\.\s?u\b\.?|\b(?-i:au)\b"
    rf"|(?:\bunits?{_IS}|\bin\s+|[(\[])(?:(?-i:AU)|a ?0|nm|pm)\b"
)
_ENERGY = r"-\d+\.\d+\s*\(?(?:a\.\s?u\b|atomic units?|au\b)"
_CELL = rf"\b(?:lattice|cell|box){_IS}\[*\s*-?\d[\d.]*[\s,]+-?\d|\bpbc{_IS}[FT\s,]*?(?:T|True)\b|\bCRYST1"
_CHARGE = rf"(?<![a-z])(?:net|total)?(?:charge|chrg|chg){_IS}([+-]?)(\d{{1,3}}){_WHOLE}([+-]?)"
_MULTIPLICITY = rf"(?<![a-z])(?:(?:spin)?mult(?:i|iplicity)?|2S\+1){_IS}(\d{{1,2}}){_WHOLE}"
# These show that there is a charge or a spin, but not which.
_HINTS = {
    "charge": (
        r"(?<![a-z])(?:charged?|chrg|chg|(?:di|tri)?(?:cat|an)?ion(?:ic)?|(?:de)?protonated)\b",
        r"\bq\s*=\s*[+-]?[1-9]",
        r"(?<![^\s(])(?:[+-][1-9]|[1-9][+-]|(?-i:[(\[]?[A-Z][\w()\]]*[\^(]?\d?[+-]+))(?=$|[\s,;)])",
        r"^[#\s]*[1-9]\s+[1-9]\s+[a-z]",
    ),
    "spin": (
        r"(?<![a-z])(?:multiplicity|high.spin)\b",
        rf"\b(?:spin|uhf|unpaired(?: electrons)?|2?S(?=\s*=)|M(?=\s*=\s*[2-9]\b)){_IS}0*\.?[1-9][\d./]*(?![\w-])",
        r"^[#\s]*[+-]?\d\s+[3-9]\s+[a-z]",
    ),
}


def _found(pattern: str, notes: list[Line]) -> list[tuple[Line, re.Match[str]]]:
    return [(line, match) for line in notes for match in re.finditer(pattern, _plain(line.text), re.IGNORECASE)]


def _plain(text: str) -> str:
    """With superscripts lowered, the folders of a path left out, and joined words apart."""
    text = unicodedata.normalize("NFKC", text[:2000]).replace("−", "-")
    return re.sub(r"_|(?<=[a-z]{2})(?=[A-Z][a-z]{2})|(?<!\S)[~.]*/\S*/", " ", text)


def check_not_periodic(notes: list[Line]) -> None:
    if not _found(rf"\bpbc{_IS}(?:F(?:alse)?\b[\s,]*){{3}}", notes):
        for line, _ in _found(_CELL, notes):
            raise line.error("this is a periodic cell, and only lone molecules are supported.")


def check_angstrom(notes: list[Line]) -> None:
    """A unit that is mentioned may be that of something else, so it is never simply used."""
    lengths = [line._replace(text=re.sub(_ENERGY, "", line.text, flags=re.IGNORECASE)) for line in notes]
    for line, match in _found(_UNIT, lengths):
        raise line.error(
            f"this mentions a unit ({match[0].lstrip('([')!r}). Say which the coordinates have, as in `--units bohr` "
            'or `units="angstrom"`.'
        )


def electrons(notes: list[Line]) -> tuple[dict[str, int], dict[str, str]]:
    """The `stated` and the `doubts` of a `Geometry`."""
    pairs = _found(r"^[#\s]*([+-]?\d)[\s,]+([1-9])\s*$", notes)  # as in the input of Gaussian
    charges = [(line, int(m[2]) * (-1 if "-" in m[1] + m[3] else 1)) for line, m in _found(_CHARGE, notes)]
    spins = [(line, int(m[1]) - 1) for line, m in _found(_MULTIPLICITY, notes)]
    spins += [(line, _MULTIPLETS.index(m[0].lower())) for line, m in _found("|".join(_MULTIPLETS), notes)]
    charges += [(line, int(m[1])) for line, m in pairs]
    spins += [(line, int(m[2]) - 1) for line, m in pairs]
    stated, doubts = {}, {}
    for name, found in {"charge": charges, "spin": spins}.items():
        if len({value for _, value in found}) == 1:
            stated[name] = found[0][1]
        elif unclear := [line for line, _ in found] or [line for line, _ in _found("|".join(_HINTS[name]), notes)]:
            cause = f"{unclear[0].text[:60]!r} leaves the {name} unclear. Give it with `--{name}` or `{name}=`."
            doubts[name] = str(unclear[0].error(cause))
    return stated, doubts
