"""The adaptive sampler: from any log ψ to a batch with weights. docs/sampling.md defines its words."""

from qsurrogate.sampling.sampler import Batch, Diagnostics, Sampler, State

__all__ = ["Batch", "Diagnostics", "Sampler", "State"]
