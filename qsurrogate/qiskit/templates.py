"""A circuit's description as a parameterised Qiskit circuit, and the values that fill it."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import rustworkx
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import CXGate, RXGate, RZGate, RZZGate

from qsurrogate.circuits.circuit import HOP, Circuit, exchange_gates
from qsurrogate.ising import Terms
from qsurrogate.qiskit.gates import exchange, parity_network, z_rotation
from qsurrogate.spins import Sector

Edges = tuple[tuple[int, ...], ...]


@dataclasses.dataclass(frozen=True)
class Shape:
    """Everything about a circuit but its angles. Its repr names jobs in the journal, so a change loses paid shots.

    Attributes:
        edges: the pairs that get a coupling gate. With None all pairs do, through `parity_network` on a line.
        fractional: whether couplings use `rzz`, with angles kept within [0, π/2].
    """

    n: int
    layers: int
    scheduled: bool
    sector: Sector | None
    edges: Edges | None
    terms: Terms = ()
    entangler: str = "cx"
    fractional: bool = False

    @classmethod
    def of(cls, circuit: Circuit, edges: Edges | None, **options: Any) -> Shape:
        return cls(circuit.phases.n, circuit.layers, circuit.scales is not None, circuit.sector, edges, **options)

    @property
    def pairs(self) -> Edges:
        return tuple(itertools.combinations(range(self.n), 2)) if self.edges is None else self.edges

    @property
    def exchanges(self) -> list[tuple[int, float]]:
        groups = self.sector.groups() if self.sector else ()
        return [(where.start + site, share) for where, group in groups for site, share in exchange_gates(group.n)]

    @property
    def links(self) -> Edges:
        """The pairs of qubits that must be neighbours."""
        couplings = itertools.pairwise(range(self.n)) if self.edges is None else self.edges
        return tuple(sorted({*couplings, *((site, site + 1) for site, _ in self.exchanges)}))


class Template:
    """The circuit of a `Shape`. Bit i of its register is site i.

    Of its parameters, "start" prepares a spin, "field", "coupling" and "term" are the Ising layer, "turn" reverses an
    `rzz`, and "sign" twirls an exchange.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape, n = shape, shape.n
        sizes = {"field": n, "coupling": len(shape.pairs), "turn": len(shape.pairs), "term": len(shape.terms)}
        kinds = shape.layers if shape.scheduled else 1
        sizes = {name: size * kinds for name, size in sizes.items()} | {"start": n, "sign": n, "mixer": kinds}
        self._vectors = {name: ParameterVector(name, size) for name, size in sizes.items()}
        self.circuit = circuit = QuantumCircuit(n, n)
        places = list(range(n))
        for site in places:
            circuit.rx(self._vectors["start"][site], site)
        for layer in range(shape.layers):
            kind = layer * shape.scheduled
            if layer:
                # Every other layer is the mirror image, so that noise too acts alike forward and backward.
                for gate, qubits in list(self._phases(kind))[:: 1 if layer % 2 else -1]:
                    circuit.compose(gate, qubits, inplace=True)
                places = places[::-1] if shape.edges is None else places
            self._mix(self._vectors["mixer"][kind], places)
        circuit.measure(places, range(n))

    def _phases(self, kind: int) -> Iterator[tuple[Any, Sequence[int]]]:
        """The gates of an Ising layer and their qubits. Each is a symmetric matrix, so the order may be reversed."""

        def angles(name: str, items: Sequence[Any]) -> dict[Any, Any]:
            return dict(zip(items, self._vectors[name][kind * len(items) :], strict=False))

        shape = self.shape
        for site, angle in angles("field", range(shape.n)).items():
            yield RZGate(angle), [site]
        for term, angle in angles("term", shape.terms).items():
            yield z_rotation(angle, len(term), shape.entangler), term
        couplings, turns = angles("coupling", shape.pairs), angles("turn", shape.pairs)
        for control, target, sites in parity_network(shape.n) if shape.edges is None else ():
            yield CXGate(), [control, target]
            if sites:
                yield RZGate(couplings[sites]), [target]
        for pair in _in_rounds(shape.n, shape.edges or ()):
            if shape.fractional:
                turn = RXGate(turns[pair]), pair[:1]
                yield from (turn, (RZZGate(couplings[pair]), pair), turn)
            else:
                yield z_rotation(couplings[pair], 2, shape.entangler), pair

    def _mix(self, angle: Any, places: list[int]) -> None:
        if self.shape.sector is None:
            self.circuit.rx(2 * angle, places)
        for site, share in self.shape.exchanges:
            gate = exchange(HOP * share * angle, self._vectors["sign"][site])
            self.circuit.compose(gate, places[site : site + 2], inplace=True)

    def values(self, circuit: Circuit, spins: Any, signs: Any = None) -> dict[Any, np.ndarray]:
        """For each parameter, its value for each row of `spins`.

        With `signs` c, a row runs the model (cl, ccJ) from cv. Multiplying its outcome by c undoes that.
        """
        spins = np.atleast_2d(np.asarray(spins))
        c = np.ones(spins.shape) if signs is None else np.asarray(signs, float)
        shape, model = self.shape, circuit.phases
        scales = 2 * (np.append(0, circuit.scales) if shape.scheduled else np.ones(1))[:, None]
        first, second = np.array(shape.pairs, int).reshape(-1, 2).T
        fields = scales * (c * np.asarray(model.fields))[:, None]
        couplings = scales * (c[:, first] * c[:, second] * np.asarray(model.couplings)[..., first, second])[:, None]
        terms = [float(model.weights[at]) * c[:, term].prod(1) for at, term in enumerate(shape.terms)]
        turns = np.zeros_like(couplings)
        if shape.fractional:
            # rzz(π) is rz(π) on both qubits, and X on one of them reverses the angle.
            halves = np.round(couplings / np.pi)
            fields = fields + np.pi * halves @ (np.eye(shape.n)[first] + np.eye(shape.n)[second])
            turns, couplings = (
                np.pi * (couplings < np.pi * halves),
                np.abs(couplings - np.pi * halves).clip(0, np.pi / 2),
            )
        columns = {
            "field": fields,
            "coupling": couplings,
            "turn": turns,
            "term": scales * np.reshape(terms, (-1, len(c))).T[:, None],
            "start": np.pi * (c * spins < 0),
            "sign": c * np.roll(c, -1, 1),
            "mixer": np.tile(np.asarray(circuit.mixer_angle, float), (len(c), 1)),
        }
        used = set(self.circuit.parameters)
        return {
            parameter: column
            for name, vector in self._vectors.items()
            for parameter, column in zip(vector, columns[name].reshape(len(c), -1).T, strict=True)
            if parameter in used
        }


def _in_rounds(n: int, edges: Edges) -> list[tuple[int, ...]]:
    """The edges, ordered so that those with no common site run side by side."""
    graph = rustworkx.PyGraph()
    graph.add_nodes_from(range(n))
    graph.add_edges_from_no_data(list(edges))  # type: ignore[arg-type]
    colours = rustworkx.graph_misra_gries_edge_color(graph)
    return [edges[at] for at in sorted(colours, key=lambda at: (colours[at], at))]


def coupled(couplings: Any) -> Edges:
    """The pairs whose coupling is not zero, in any of the models along a leading axis."""
    present = np.reshape(couplings, (-1, *np.shape(couplings)[-2:])).any(0)
    return tuple(map(tuple, np.argwhere(np.triu(present, 1)).tolist()))
