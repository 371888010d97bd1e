"""Sums of Pauli strings, in the text that OpenFermion prints."""

import cmath
import os
import re

from qsurrogate._checks import check_count
from qsurrogate.chemistry.text import Line, lines_of
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.lattices import MAX_SITES
from qsurrogate.vmc import PauliSum
from qsurrogate.vmc.operators.paulis import Word, pauli_word

_TERM = re.compile(r"([^\[\]]*)\[([^\[\]]*)\]")


def read_paulis(path: str | os.PathLike[str], *, n: int | None = None) -> PauliSum:
    """Reads a `QubitOperator` as OpenFermion prints it, or saves it as plain text.

    Args:
        path: a file of terms such as `0.5 [X0 Z3] +`. Comments start with `#`.
        n: the number of qubits; by default one more than the highest named.

    Returns:
        The operator, on all 2ⁿ configurations.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "terms").write_text("-1.0 [] +\\n(0.5+0j) [X0 Z3]")
        ...     qs.chemistry.read_paulis(pathlib.Path(folder, "terms")).n
        4
    """
    lines = [line for line in lines_of(path, comments="#") if line.text and line.text.lower() != "qubitoperator:"]
    if not lines:
        raise InputError(f"{path} lists no term.")
    if lines[-1].text.endswith("+"):
        raise lines[-1].error("no term follows the last +. Is the file cut off?")
    if n is not None and check_count("n", n) > MAX_SITES:
        raise TooLargeError(f"{n} qubits are more than the limit of {MAX_SITES}.")
    terms = [term for line in lines for term in _terms(line, n or MAX_SITES)]
    return PauliSum.of(terms, n or 1 + max((site for word, _ in terms for site, _ in word), default=0))


def _terms(line: Line, n: int) -> list[tuple[Word, complex]]:
    if not re.fullmatch(rf"(?:{_TERM.pattern})+\s*\+?", line.text):
        raise line.error("expected terms like 0.5 [X0 Z3]. Is the file cut off?")
    try:
        return [(pauli_word(string.upper(), n), _coefficient(text)) for text, string in _TERM.findall(line.text)]
    except InputError as error:
        raise line.error(str(error)) from None


def _coefficient(text: str) -> complex:
    """It may follow the + that joins two terms, and is 1 if it is left out."""
    word = re.sub(r"\s*([-+()])\s*", r"\1", text.strip()).removeprefix("+")
    try:
        value = -complex(word[1:]) if word.startswith("-(") else complex(word + "1" * (word in ("", "-")))
    except ValueError:
        value = complex("nan")
    if not cmath.isfinite(value):
        raise InputError(f"{word[:40]!r} is not a finite number.")
    return value
