"""The derivatives O(v) = ∂ log ψ(v) on a weighted batch, and the linear system of the natural gradient."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular

from qsurrogate._arrays import matmul
from qsurrogate._promotion import standard_promotion
from qsurrogate._sharding import device_count, shard, whole_shares
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.models import backflow
from qsurrogate.models.rbm import RBM, affine, hidden_angles, visible_units
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.estimates import times

EASY_SYSTEM = 2**12  # equations that take about a second on a CPU
MAX_SYSTEM = 2**14
MAX_JACOBIAN = 2**29
_EASY_JACOBIAN = 2**26
_HALVED = 2**9  # rows and columns from which three products of half the size are worth their copies


class Tangent:
    """Ō = √w (O − ⟨O⟩) for any model, with the parameters as one real vector.

    Products with Ō† keep their real part, which is the metric of real parameters.
    """

    chunk = 512  # rows of O that are computed at a time
    linear = False  # whether a step changes ψ nearly linearly, and not log ψ

    def __init__(self, psi: Wavefunction, distinct: Distinct, weights: jax.Array) -> None:
        self.psi, self.distinct = (psi := psi.unphased()), distinct
        self.vector, self.unravel = self.ravel(psi)
        self.weights = weights.astype(self.vector.real.dtype)
        self.roots = jnp.sqrt(self.weights)
        self.samples = min(len(weights), distinct.places.size)  # Limits do not count the few rows that have none.
        self.is_complex = jnp.iscomplexobj(jax.eval_shape(psi, distinct.spins))
        self.held: jax.Array | None = None  # Ō itself

    @staticmethod
    def ravel(psi: Wavefunction) -> tuple[jax.Array, Any]:
        leaves, tree = jax.tree.flatten(psi.params)
        if not leaves or not all(jnp.issubdtype(leaf.dtype, jnp.inexact) for leaf in leaves):
            raise InputError("The parameters must be real or complex. Write 0.0 for 0, and close over integers.")
        with standard_promotion():  # A model may mix precisions.
            vector, unravel = ravel_pytree([(x.real, x.imag) if jnp.iscomplexobj(x) else (x,) for x in leaves])
        return vector, lambda vector: jax.tree.unflatten(
            tree, [jax.lax.complex(*parts) if len(parts) == 2 else parts[0] for parts in unravel(vector)]
        )

    def _log_psi(self, vector: jax.Array, spins: jax.Array) -> jax.Array:
        return self.psi.with_params(self.unravel(vector))(spins)

    def _rows(self, spins: jax.Array) -> jax.Array:
        def parts(vector: jax.Array, row: jax.Array) -> jax.Array:
            return self._real(self._log_psi(vector, row[None]))

        rows = jax.vmap(jax.jacrev(parts), (None, 0))(self.vector, spins)
        return jax.lax.complex(rows[:, 0], rows[:, 1]) if self.is_complex else rows[:, 0]

    def _real(self, values: jax.Array) -> jax.Array:
        return jnp.concatenate([values.real, values.imag]) if self.is_complex else values.real

    def _push(self, change: jax.Array) -> jax.Array:
        return jax.jvp(lambda vector: self._log_psi(vector, self.distinct.spins), (self.vector,), (change,))[1]

    def _pull(self, values: jax.Array) -> jax.Array:
        logs, transposed = jax.vjp(lambda vector: self._log_psi(vector, self.distinct.spins), self.vector)
        return transposed((values.conj() if self.is_complex else values.real).astype(logs.dtype))[0]

    def _mean_row(self) -> jax.Array:
        real = self._pull(self.weights)
        return (
            jax.lax.complex(real, self._pull(jax.lax.complex(0 * self.weights, self.weights)))
            if self.is_complex
            else real
        )

    def cast(self, values: jax.Array) -> jax.Array:
        """In the precision of the parameters."""
        real = self.weights.dtype
        return values.astype(np.result_type(real, np.complex64) if jnp.iscomplexobj(values) else real)

    def _centred(self) -> jax.Array:
        if self.held is not None:
            return self.held
        rows = self.distinct.map(self._rows, self.chunk)
        return times(self.roots[:, None], rows - matmul(self.weights.astype(rows.dtype), rows)[None])

    def hold(self) -> Self:
        """Keeps Ō, if a solve would form it or it is small. No product then needs another pass of the model."""
        if not self._few_parameters() or len(self.vector) * len(self.roots) <= _EASY_JACOBIAN:
            self._check_jacobian()
            self.held = self._centred()
        return self

    def changes(self, change: jax.Array) -> jax.Array:
        """O · change, which is how log ψ moves."""
        return self.cast(self._push(change))

    def push(self, change: jax.Array) -> jax.Array:
        """Ō · change. Its length is the Fubini-Study distance that the state moves."""
        if self.held is not None:
            return matmul(self.held, change.astype(self.held.dtype))
        values = self.changes(change)
        return times(self.roots, values - jnp.sum(times(self.weights, values)))

    def pull(self, values: jax.Array) -> jax.Array:
        """Ō† · values."""
        if self.held is not None:
            return matmul(self._real(self.cast(values)).astype(self.vector.dtype), self._real(self.held).conj())
        values = times(self.roots, self.cast(values))
        return self._pull(values - times(self.weights, values.sum()))

    def is_small(self) -> bool:
        """Whether `solve` is cheap enough for a run that did not ask for it."""
        return (
            min(len(self.vector), len(self.roots)) <= EASY_SYSTEM
            and len(self.vector) * len(self.roots) <= _EASY_JACOBIAN
        )

    def _few_parameters(self) -> bool:
        parameters, equations = len(self.vector), len(jax.eval_shape(self._real, self.roots))
        if (count := min(parameters, equations // len(self.roots) * self.samples)) > MAX_SYSTEM:
            raise TooLargeError(
                f"The natural gradient would solve {count} equations, and the limit is "
                f"{MAX_SYSTEM}. Use fewer samples or parameters, or an Optax optimiser."
            )
        return parameters < equations

    def solve(self, values: jax.Array, shift: Any) -> jax.Array:
        """(Ō†Ō + shift)⁻¹ Ō† values, in the space of parameters or of samples, whichever is smaller."""
        if self._few_parameters():
            return _solve(self.metric(), self.pull(values), shift)[0]
        return self._solve_on_samples(values, shift)[0]

    def precondition(self, vector: jax.Array, shift: jax.Array) -> jax.Array:
        """(Ō†Ō + shift)⁻¹ vector."""
        if self._few_parameters():
            return _solve(self.metric(), vector, shift)[0]
        within, shift = self._solve_on_samples(self.push(vector), shift)
        return times(1 / shift, vector - within)

    def metric(self, whole: bool = False) -> jax.Array:
        """Ō†Ō. Real parameters feel its real part, and get only that unless `whole`."""
        count = -(-len(self.roots) // (self.chunk * device_count()))
        chunk, mean = whole_shares(-(-len(self.roots) // count)), self._mean_row()

        def part(column: jax.Array, number: jax.Array, mode: str = "constant") -> jax.Array:
            padded = jnp.pad(column, [(0, count * chunk - len(column))] + [(0, 0)] * (column.ndim - 1), mode)
            return shard(jax.lax.dynamic_slice_in_dim(padded, number * chunk, chunk))

        def add(number: jax.Array, metric: jax.Array) -> jax.Array:
            if self.held is None:
                rows = self._rows(part(self.distinct.spins, number, "edge")) - mean[None]
                rows = times(part(self.roots, number)[:, None], rows)
            else:
                rows = part(self.held, number)
            return metric + _gram((rows if whole else self._real(rows)).conj().T)

        zero = jnp.zeros(2 * self.vector.shape, (mean if whole else self.vector).dtype)
        return jax.lax.fori_loop(0, -(-(len(self.roots) if whole else self.distinct.used) // chunk), add, zero)

    def _check_jacobian(self) -> None:
        if len(self.vector) * self.samples > MAX_JACOBIAN:
            raise TooLargeError(
                f"{self.samples} samples × {len(self.vector)} parameters is more than the 2^29 derivatives "
                "that the natural gradient holds. Use fewer of either, or an Optax optimiser."
            )

    def _solve_on_samples(self, values: jax.Array, shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        self._check_jacobian()
        rows = self._real(self._centred())
        solution, shift = _solve(_gram(rows), self._real(values), shift)
        return matmul(solution, rows.conj()), shift


class RBMTangent(Tangent):
    """The RBM is holomorphic, so its parameters stay complex, and O = β(v ⊗ t, −v, t) with t = tanh θ."""

    def __init__(self, psi: Wavefunction, distinct: Distinct, weights: jax.Array) -> None:
        super().__init__(psi, distinct, weights)
        self.beta = psi.model.beta
        self.v, self.t = self._factors(distinct.spins)

    @staticmethod
    def ravel(psi: Wavefunction) -> tuple[jax.Array, Any]:
        return ravel_pytree(psi.params)

    def hold(self) -> Self:
        return self  # Its products are cheap without.

    def _factors(self, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        v = visible_units(self.psi.inputs(spins)).astype(self.weights.dtype)
        return v, jnp.tanh(hidden_angles(self.psi.model.untied(self.psi.params), v, self.beta))

    def _rows(self, spins: jax.Array) -> jax.Array:
        v, t = self._factors(spins)
        v = v.astype(t.dtype)
        return self.beta * jnp.hstack([(v[:, :, None] * t[:, None]).reshape(len(v), -1), -v, t])

    def _real(self, values: jax.Array) -> jax.Array:
        return values if self.is_complex else values.real

    def _push(self, change: jax.Array) -> jax.Array:
        params = self.psi.model.untied(self.unravel(change))
        return jnp.sum(self.t * hidden_angles(params, self.v, self.beta), 1) - self.beta * affine(self.v, params["a"])

    def _pull(self, values: jax.Array) -> jax.Array:
        values = self.beta * self._real(values).astype(self.vector.dtype)
        hidden = values[:, None] * self.t.conj()
        untied = {"W": affine(self.v.T, hidden), "a": -affine(self.v.T, values), "b": hidden.sum(0)}
        return ravel_pytree(jax.linear_transpose(self.psi.model.untied, dict(self.psi.params))(untied))[0]

    def _mean_row(self) -> jax.Array:
        return self._pull(self.weights).conj()

    def _solve_on_samples(self, values: jax.Array, shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        # O O† = β² (G + (G + 1) ∘ t t†) with G = v vᵀ, so the Jacobian is never formed.
        overlaps = _gram(self.v.astype(jnp.float32)).astype(self.t.dtype)
        kernel = self.beta**2 * (overlaps + (overlaps + 1) * _gram(self.t))
        means = self._push(self._pull(self.weights))
        centred = kernel - means[:, None] - means.conj()[None] + jnp.sum(times(self.weights, means))
        solution, shift = _solve(times(jnp.outer(self.roots, self.roots), centred), self._real(values), shift)
        return self.pull(solution), shift


class TiedTangent(RBMTangent):
    """An RBM with symmetries. Each of its few derivatives is a sum over the group."""

    hold, _solve_on_samples = Tangent.hold, Tangent._solve_on_samples

    def __init__(self, psi: Wavefunction, distinct: Distinct, weights: jax.Array) -> None:
        super().__init__(psi, distinct, weights)
        self.chunk = max(1, min(self.chunk, 2**23 // psi.model.symmetries.n**2))

    def _rows(self, spins: jax.Array) -> jax.Array:
        v, t = self._factors(spins)
        group = self.psi.model.symmetries
        # The sum over one factor is a matrix product, and the other factor is small on a lattice.
        firsts, fixing = group.factors()
        parts = affine(v[:, firsts.T], t.reshape(len(v), len(firsts), -1)).reshape(len(v), group.n, len(fixing), -1)
        weights = parts[:, fixing, np.arange(len(fixing))[:, None]].sum(1).reshape(len(v), -1)
        visible = jax.ops.segment_sum(v.T, group.orbits(), len(self.psi.params["a"])).T.astype(t.dtype)
        return self.beta * jnp.hstack([weights, -visible, t.reshape(len(v), len(group), -1).sum(1)])


class BackflowTangent(Tangent):
    """ψ is real, and O of a dense layer is the outer product of its input and the derivative by its output."""

    linear = True

    def __init__(self, psi: Wavefunction, distinct: Distinct, weights: jax.Array) -> None:
        super().__init__(psi, distinct, weights)
        self.is_complex, self.names = False, [f"layer_{number}" for number in range(len(psi.params))]
        self.inputs, self.slopes = self._factors(distinct.spins)

    def hold(self) -> Self:
        return self

    def is_small(self) -> bool:
        return len(self.roots) <= EASY_SYSTEM

    def _factors(self, spins: jax.Array) -> tuple[list[jax.Array], list[jax.Array]]:
        def total(nudges: list[jax.Array]) -> tuple[jax.Array, list[jax.Array]]:
            found = backflow.network(self.psi.variables, spins.T < 0, nudges)
            return found.sizes.sum(), [jnp.pad(x, ((0, 1), (0, 0)), constant_values=1) for x in found.inputs]

        zeros = [jnp.zeros((len(self.psi.params[name]), len(spins)), self.vector.dtype) for name in self.names]
        return jax.grad(total, has_aux=True)(zeros)[::-1]

    def _log_psi(self, vector: jax.Array, spins: jax.Array) -> jax.Array:
        return super()._log_psi(vector, spins).real

    def _push(self, change: jax.Array) -> jax.Array:
        layers = zip(map(self.unravel(change).get, self.names), self.inputs, self.slopes, strict=True)
        return jnp.stack([jnp.sum(matmul(layer, x) * slope, 0) for layer, x, slope in layers]).sum(0)

    def _pull(self, values: jax.Array) -> jax.Array:
        layers = zip(self.names, self.inputs, self.slopes, strict=True)
        return ravel_pytree({name: matmul(slope * values.real[None], x.T) for name, x, slope in layers})[0]

    def _solve_on_samples(self, values: jax.Array, shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        def among(count: int) -> tuple[jax.Array, jax.Array]:
            layers, u = zip(self.inputs, self.slopes, strict=True), self.roots[:count]
            kernel: Any = sum(_gram(x.T[:count]) * _gram(slope.T[:count] * u[:, None]) for x, slope in layers)
            image = matmul(kernel, u)
            image -= jnp.vdot(u, image) / 2 * u
            solution, raised = _solve(kernel - jnp.outer(u, image) - jnp.outer(image, u), values.real[:count], shift)
            return jnp.pad(solution, (0, len(values) - count)), raised

        # A peaked state's samples repeat, so that the last third of the rows are seldom used.
        few = len(values) - len(values) // 3
        solution, shift = jax.lax.cond(self.distinct.used <= few, lambda: among(few), lambda: among(len(values)))
        return self.pull(solution), shift


def tangent_type(psi: Wavefunction) -> type[Tangent]:
    if type(psi.model) is backflow.Backflow:
        return BackflowTangent
    return Tangent if type(psi.model) is not RBM else TiedTangent if psi.model.symmetries else RBMTangent


def _gram(rows: jax.Array) -> jax.Array:
    """rows · rows†. On a CPU real products are far quicker than complex ones, and two are enough."""
    if not jnp.iscomplexobj(rows):
        if min(rows.shape) < _HALVED or rows.size > _EASY_JACOBIAN or device_count() > 1:
            return matmul(rows, rows.T)
        top, bottom = jnp.array_split(rows, 2)  # XLA does not know that the product is symmetric.
        across = matmul(bottom, top.T)
        return jnp.block([[_gram(top), across.T], [across, _gram(bottom)]])
    # In (x + y)xᵀ + (y − x)yᵀ the symmetric part is xxᵀ + yyᵀ, and the antisymmetric part is yxᵀ − xyᵀ.
    mixed = matmul(jnp.hstack([rows.real + rows.imag, rows.imag - rows.real]), jnp.hstack([rows.real, rows.imag]).T)
    return jax.lax.complex(mixed + mixed.T, mixed - mixed.T) / 2


def _solve(matrix: jax.Array, right: jax.Array, shift: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The solution, and the shift once it is raised above rounding."""
    floor = 10 * jnp.finfo(matrix.dtype).eps * jnp.trace(matrix).real
    shift = jnp.asarray(shift, floor.dtype) + floor
    shifted = matrix + times(shift, jnp.eye(len(matrix), dtype=matrix.dtype))
    # LAPACK stores by columns. The transpose, which is the conjugate, is already in that order.
    lower = jax.lax.linalg.cholesky(shifted.T, symmetrize_input=False)
    half = solve_triangular(lower, right.astype(matrix.dtype).conj(), lower=True)
    return solve_triangular(lower, half, lower=True, trans="C").conj(), shift
