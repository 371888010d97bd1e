"""The adaptive sampler: from any log ψ to a batch with weights. docs/sampling.md defines its words."""

from qsurrogate.sampling.records import Batch, Diagnostics, State
from qsurrogate.sampling.sampler import Sampler

__all__ = ["Batch", "Diagnostics", "Sampler", "State"]
