"""The Hamiltonian of the stored run whose space has a user's own constraint."""

import netket as nk

import qsurrogate as qs


class Even(nk.hilbert.constraint.DiscreteHilbertConstraint):
    def __call__(self, x):
        return x.prod(-1) > 0

    def __hash__(self):
        return hash(type(self))

    def __eq__(self, other):
        return type(other) is type(self)


def even_ring():
    hilbert, spin = nk.hilbert.Spin(0.5, 6, constraint=Even()), nk.operator.spin
    bonds = sum(spin.sigmax(hilbert, i) @ spin.sigmax(hilbert, (i + 1) % 6) for i in range(6))
    return qs.netket.operator(sum(0.3 * (i + 1) * spin.sigmaz(hilbert, i) for i in range(6)) - bonds)
