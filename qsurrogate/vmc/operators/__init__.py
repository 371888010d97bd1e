"""Hamiltonians and observables: their matrix elements, their algebra, and exact answers."""
