"""Samplers for NetKet. Importing this imports NetKet, which turns on JAX's 64-bit mode."""

from qsurrogate.netket.compaction import compact
from qsurrogate.netket.diagnostics import diagnostics, log_diagnostics
from qsurrogate.netket.operators import operator
from qsurrogate.netket.rule import SurrogateRule
from qsurrogate.netket.sampler import MetropolisQuantum, MetropolisSurrogate, SurrogateSampler

__all__ = [
    "MetropolisQuantum",
    "MetropolisSurrogate",
    "SurrogateRule",
    "SurrogateSampler",
    "compact",
    "diagnostics",
    "log_diagnostics",
    "operator",
]
