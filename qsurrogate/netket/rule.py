"""The arguments of NetKet's rules as the options of `qs.Sampler`."""

import dataclasses
import operator
from typing import Any

import jax
import netket as nk
import numpy as np
from jax.tree_util import Partial

from qsurrogate._checks import check_count, checked_edges
from qsurrogate.errors import InputError
from qsurrogate.netket import spaces
from qsurrogate.netket.operators import jax_operator
from qsurrogate.proposals import Proposal
from qsurrogate.sampling import Sampler
from qsurrogate.sampling.moves import has_totals, hop
from qsurrogate.spins import Constrained

_OPTIONS = {"structure", "surrogate", "sweeps", "block_size", "n_scouts", "tempering"}


@dataclasses.dataclass(frozen=True)
class _Recipe:
    """The arguments that hold for another Hilbert space too. All recipes are equal, so none causes a compilation."""

    proposal: Proposal | None = dataclasses.field(compare=False)
    graph: Any = dataclasses.field(compare=False)
    options: dict[str, Any] = dataclasses.field(compare=False)


class SurrogateRule(nk.sampler.rules.MetropolisRule):
    """The moves of a `SurrogateSampler`. NetKet's own samplers refuse it, since they cannot hand over to plain moves.

    Args:
        hilbert: any discrete space of NetKet, with any constraint.
        proposal: a step of it, usually a circuit, stands in the middle of each run on φ.
        graph: the lattice. The fit then settles much sooner, and exchanges favour neighbours.
        clusters, d_max, probabilities: the pairs that plain moves exchange, as in `MetropolisExchange`.
        spin_symmetric: whether pairs of orbitals stand for a pair in each spin direction, as in `MetropolisFermionHop`.
        hamiltonian: plain moves follow its connections, as in `MetropolisHamiltonian`.
        options: `structure`, `surrogate`, `sweeps`, `block_size`, `n_scouts` and `tempering`, as in `qs.Sampler.of`.

    Example:
        >>> hilbert = nk.hilbert.Spin(0.5, 8, total_sz=0)
        >>> rule = qs.netket.SurrogateRule(hilbert, graph=nk.graph.Chain(8), d_max=2)
        >>> qs.netket.SurrogateSampler(hilbert, rule).n_chains
        128
    """

    hilbert: Any = nk.utils.struct.field(pytree_node=False)
    recipe: _Recipe = nk.utils.struct.field(pytree_node=False)
    core: Sampler

    def __init__(
        self,
        hilbert: Any,
        proposal: Proposal | None = None,
        *,
        graph: Any = None,
        clusters: Any = None,
        d_max: int = 1,
        probabilities: Any = None,
        spin_symmetric: bool = True,
        hamiltonian: Any = None,
        **options: Any,
    ) -> None:
        if unknown := sorted(options.keys() - _OPTIONS):
            raise InputError(f"`{unknown[0]}` is no option here. `help(qs.netket.SurrogateRule)` lists them.")
        space, n = spaces.space(hilbert), hilbert.size
        places = spaces.places(hilbert)
        kept = {name: options[name] for name in options.keys() - {"structure", "surrogate"}}
        self.recipe = _Recipe(proposal, graph, kept)
        if graph is not None:
            if not isinstance(graph, nk.graph.AbstractGraph):
                raise InputError("`graph` must be a NetKet graph. Pass pairs of sites as `clusters`.")
            if graph.n_nodes not in (n, places):
                raise InputError(f"`graph` has {graph.n_nodes} nodes, but the Hilbert space has {n} sites.")
            options |= {"edges": [edge for edge in graph.edges() if edge[0] != edge[1]], "copies": n // graph.n_nodes}
        if hamiltonian is not None:
            if getattr(hamiltonian, "hilbert", None) != hilbert:
                raise InputError(f"`hamiltonian` must be a NetKet operator on {hilbert}.")
            options["moves"] = Partial(_connected, nk.sampler.rules.HamiltonianRule(jax_operator(hamiltonian)))
        elif clusters is not None or check_count("d_max", d_max) > 1 or probabilities is not None:
            rule = nk.sampler.rules.ExchangeRule(
                clusters=clusters, graph=graph, d_max=d_max, probabilities=probabilities
            )
            pairs = np.array(checked_edges(rule.clusters.tolist(), n), np.int32)
            weights = np.ones(len(pairs)) if rule.probabilities is None else np.asarray(rule.probabilities)
            shifts = range(0, n, places) if spin_symmetric and pairs.max() < places else range(1)
            pairs, weights = np.vstack([pairs + shift for shift in shifts]), np.tile(weights, len(shifts))
            bound = has_totals(space) or isinstance(space, Constrained)
            options["moves"] = Partial(hop, space.qudits, pairs, weights.astype(np.float32)) if bound else None
        self.hilbert, self.core = hilbert, Sampler.of(operator.call, space, proposal, **options)

    def on(self, hilbert: Any) -> SurrogateRule:
        """A rule for another `hilbert` with this one's proposal and options, and its graph if that fits."""
        proposal, graph, options = vars(self.recipe).values()
        fits = graph is not None and graph.n_nodes in (hilbert.size, spaces.places(hilbert))
        return SurrogateRule(hilbert, proposal, graph=graph if fits else None, **options)

    def __repr__(self) -> str:
        return f"SurrogateRule(proposal={self.core.surveyor.moves.proposal}, sweeps={self.core.sweeps})"

    def init_state(self, *arguments: Any) -> Any:
        raise InputError(
            "In NetKet's own samplers, a `SurrogateRule` would miss whatever its surrogate misses. Replace "
            "`nk.sampler.MetropolisSampler(hilbert, rule, ...)` with `qs.netket.SurrogateSampler(hilbert, rule, ...)`."
        )

    transition = init_state


def _connected(rule: Any, key: jax.Array, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
    hilbert = rule.operator.hilbert
    states, correction = rule.transition(None, None, None, None, key, spaces.to_states(hilbert, spins))
    return spaces.to_spins(hilbert, states), correction
