"""A batch of `qs.Sampler`, with the local energies of its distinct configurations."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate import sampling
from qsurrogate.vmc.distinct import Distinct
from qsurrogate.vmc.local import local_values, tabulated

if TYPE_CHECKING:
    from qsurrogate.vmc.setup import Setup


class Batch(NamedTuple):
    distinct: Distinct
    log_kappa: jax.Array  # the log weight of each distinct configuration
    local_energies: jax.Array  # of each distinct configuration

    def deviations(self) -> tuple[jax.Array, jax.Array]:
        """The normalised weight of each distinct configuration, and its E_loc − E."""
        weights = self.distinct.total(jax.nn.softmax(self.log_kappa[self.distinct.places], axis=None))
        energies = jnp.where(weights > 0, self.local_energies, 0)
        return weights, energies - jnp.sum(weights * energies)


@jax.jit
def draw(
    key: jax.Array,
    setup: "Setup",  # noqa: UP037, since `jit` evaluates annotations
    variables: Any,
    sampler: sampling.State,
    power: jax.Array,
    adapt: Any,
) -> tuple[Batch, sampling.State]:
    """A batch and the sampler's next state. φ stays as it is unless `adapt`."""
    hamiltonian, target = setup.hamiltonian, setup.target
    psi = tabulated(setup.wavefunction(variables), hamiltonian, setup.table)

    def log_root(_: Any, spins: jax.Array) -> jax.Array:
        """Of the function whose `power` is the target."""
        values = local_values(hamiltonian, psi, Distinct.all(spins)) if target.alpha else (psi(spins), None)
        return target.log_density(power, *values) / power

    drawn, sampler = setup.sampler.replace(log_psi=log_root, power=power).batch(
        key, sampler, variables, setup.chain_length, adapt
    )
    distinct = Distinct.of(drawn.spins, hamiltonian.space.size)
    log_psi, energies = local_values(hamiltonian, psi, distinct)
    energies = jnp.where(jnp.isneginf(log_psi.real), 0, energies)
    log_weights = jnp.zeros(len(energies), drawn.log_weights.dtype).at[distinct.places].set(drawn.log_weights)
    if target.alpha:
        log_weights += 2 * jnp.nan_to_num(log_psi.real - target.log_density(power, log_psi, energies) / power)
    return Batch(distinct, log_weights, energies), sampler
