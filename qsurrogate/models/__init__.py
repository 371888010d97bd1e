"""Our models, and the paper's formulas for the derivatives of its RBM."""

from qsurrogate.models.backflow import Backflow
from qsurrogate.models.convnet import ConvNet
from qsurrogate.models.gradients import expectation_gradient, log_density_derivatives
from qsurrogate.models.rbm import RBM

__all__ = ["RBM", "Backflow", "ConvNet", "expectation_gradient", "log_density_derivatives"]
