"""What `measuring.thinning` asks of an operator. `chemistry.electronic` implements it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from qsurrogate.vmc.operators.base import Operator


class Thinnable(Operator):
    """An operator with many partners, each in a slot, that can give a few of them without the rest."""

    def paulis(self) -> Operator:
        """The same operator as a `PauliSum`."""
        raise NotImplementedError

    def diagonal(self, spins: jax.Array) -> jax.Array:
        """⟨v|H|v⟩: (batch, n) -> (batch,)."""
        raise NotImplementedError

    def magnitudes(self) -> Any:
        """The tables that `sizes` reads."""
        raise NotImplementedError

    def sizes(self, tables: Any, spins: jax.Array, codes: np.ndarray, factor: Callable[..., jax.Array]) -> jax.Array:
        """|⟨v|H|v'⟩| in single precision: (batch, n) -> (batch, width − 1).

        Each is multiplied by `factor` of the XOR of the `codes` of the sites that change, in shapes (batch, p, q).
        """
        raise NotImplementedError

    def chosen(self, spins: jax.Array, rows: jax.Array, slots: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The `packed` partner and the element, in each of these slots of these rows of `spins`."""
        raise NotImplementedError
