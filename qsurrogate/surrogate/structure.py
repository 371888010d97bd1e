"""Which coefficients a surrogate has, and which of them are equal."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from qsurrogate._checks import check_count, checked_edges
from qsurrogate._pytree import Pytree, static
from qsurrogate.ising import Ising, Terms, checked_terms
from qsurrogate.jastrow import Jastrow
from qsurrogate.symmetries import checked_permutations


class Structure(Pytree):
    """A linear family of Ising models. Build it with `Structure.of`.

    Coefficients with one label are equal, and those with a negative label are zero.
    """

    fields: jax.Array
    couplings: jax.Array
    weights: jax.Array
    terms: Terms = static()

    @classmethod
    def of(
        cls, n: int, *, edges: Iterable[Any] | None = None, terms: Iterable[Any] = (), symmetries: Any = None
    ) -> Structure:
        """The family of models with the given terms.

        Args:
            n: the number of spins.
            edges: the pairs that may be coupled; by default all of them.
            terms: the sites of each term of order three or more.
            symmetries: permutations of the sites, one to a row, or a NetKet permutation group. Generators
                are enough. Coefficients that they map onto each other are tied, and missing images of
                `edges` and `terms` are added.

        Returns:
            The `structure` that `fit` and the samplers take.

        Example:
            >>> ring = qs.surrogate.Structure.of(6, terms=[(0, 1, 2)], symmetries=[[1, 2, 3, 4, 5, 0]])
            >>> len(ring.terms)
            6
        """
        sites = np.arange(check_count("n", n))
        maps = checked_permutations([sites] if symmetries is None else symmetries, n)
        pairs = np.arange(n * n).reshape(n, n)
        pairs = _orbits(np.minimum(pairs, pairs.T).ravel(), maps, lambda p: (p[:, None] * n + p).ravel())
        pairs = pairs.reshape(n, n)
        if edges is not None:
            pairs = np.where(np.isin(pairs, [pairs[edge] for edge in checked_edges(edges, n)]), pairs, -1)
        np.fill_diagonal(pairs, -1)
        labels: dict[tuple[int, ...], int] = {}
        for term in checked_terms(terms, n):
            label, frontier = len(labels), {term}
            while frontier := frontier - labels.keys():
                labels.update(dict.fromkeys(sorted(frontier), label))
                frontier = {tuple(image) for one in frontier for image in np.sort(maps[:, one]).tolist()}
        arrays = (_orbits(sites, maps, lambda p: p), pairs, list(labels.values()))
        fields, couplings, weights = (jnp.asarray(array, jnp.int32) for array in arrays)
        return cls(fields, couplings, weights, tuple(labels))

    @classmethod
    def by_separation(cls, sites: int, edges: Iterable[Any], copies: int = 1) -> Structure:
        """Ties the pairs of a graph that have the same distance and number of shortest paths.

        That is close to the symmetry of a lattice, and needs no group.

        Args:
            sites: of the graph.
            edges: its pairs of sites, of shape (count, 2).
            copies: the spins on each site.

        Returns:
            A structure for sites · copies spins.

        Example:
            >>> qs.surrogate.Structure.by_separation(4, qs.Lattice(4).bonds()).couplings[0].tolist()
            [-1, 1, 2, 1]
        """
        adjacency = np.zeros((sites, sites))
        for i, j in checked_edges(edges, sites):
            adjacency[i, j] = adjacency[j, i] = 1
        links, paths, front = sparse.csr_array(adjacency), np.eye(sites), np.eye(sites)
        while (front := (links @ front) * (paths == 0)).any():
            paths += front
        marks = sparse.csgraph.shortest_path(links, unweighted=True).clip(max=sites) + 1j * np.maximum(paths, paths.T)
        labels = np.unique(marks, return_inverse=True)[1].reshape(sites, sites)
        copy = np.arange(copies).repeat(sites)
        labels = np.tile(labels, (copies, copies)) + (labels.max() + 1) * (copy[:, None] != copy)
        np.fill_diagonal(labels, -1)
        return cls(jnp.asarray(copy, jnp.int32), jnp.asarray(labels, jnp.int32), jnp.zeros(0, jnp.int32), ())

    def project(self, ising: Ising) -> Ising:
        """The nearest member of the family."""

        def average(values: jax.Array, labels: jax.Array) -> jax.Array:
            sums, counts = (
                jax.ops.segment_sum(part.ravel(), labels.ravel(), labels.size)
                for part in (values, jnp.ones_like(values))
            )
            return jnp.where(labels < 0, 0, (sums / jnp.maximum(counts, 1))[labels])

        if isinstance(ising, Jastrow):  # What belongs to one site is tied as its field is.
            own = jax.vmap(average, (1, None), 1)
            couplings = average(ising.couplings, self.couplings) + jnp.diag(
                average(jnp.diag(ising.couplings), self.fields)
            )
            wells = None if ising.wells is None else own(ising.wells, self.fields)
            return ising.replace(fields=average(ising.fields, self.fields), couplings=couplings, wells=wells)
        weights = average(ising.weights, self.weights) if self.terms else None
        return Ising(average(ising.fields, self.fields), average(ising.couplings, self.couplings), self.terms, weights)


def _orbits(labels: np.ndarray, maps: np.ndarray, images: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Merges the label of every item with the labels of its images."""
    for permutation in maps:
        moved = labels[images(permutation)]
        if (moved != labels).any():
            links = sparse.coo_array((np.ones(len(labels)), (labels, moved)), shape=(len(labels),) * 2)
            labels = sparse.csgraph.connected_components(links, directed=False)[1][labels]
    return labels
