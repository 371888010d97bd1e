"""The restricted Boltzmann machine and the paper's formulas for its derivatives."""

from qsurrogate.models.convnet import ConvNet
from qsurrogate.models.gradients import expectation_gradient, log_density_derivatives
from qsurrogate.models.rbm import RBM

__all__ = ["RBM", "ConvNet", "expectation_gradient", "log_density_derivatives"]
