"""A residual convolutional network on a lattice."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import matmul
from qsurrogate._checks import check_count
from qsurrogate._random import random_array
from qsurrogate.errors import InputError
from qsurrogate.lattices import Lattice
from qsurrogate.models.phases import phased
from qsurrogate.models.rbm import visible_units


class ConvNet(nn.Module):
    """A deep state on a lattice, by default invariant under its translations.

    Each layer reads the 3 or 3×3 sites around a site. The last gives each site a real number f and two complex
    ones z, and ψ = exp(Σ f) · Σ exp(z), summed over all sites. The first factor suits any size, and the terms of the
    second interfere, which is how a frustrated state gets its signs.

    Attributes:
        lattice: a `qs.Lattice`. Beyond an open edge, a layer reads zeros.
        channels: at each site.
        depth: the number of layers.
        positive: leaves the second factor out, so that log ψ is real and training is quicker.
        invariant: if false, each site adds a bias of its own to z, so that the state can take any momentum.
        param_dtype: a real type.

    Example:
        >>> model, spins = qs.models.ConvNet(qs.Lattice(4, 4)), jnp.ones((5, 16))
        >>> model.apply(model.init(jax.random.key(0), spins), spins).shape
        (5,)
    """

    lattice: Lattice
    channels: int = 8
    depth: int = 4
    positive: bool = False
    invariant: bool = True
    param_dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if not isinstance(self.lattice, Lattice) or self.lattice.n != jnp.shape(x)[-1]:
            raise InputError(f"`lattice` must be a `qs.Lattice` of {jnp.shape(x)[-1]} sites, but is {self.lattice!r}.")
        if not jnp.issubdtype(dtype := jax.dtypes.canonicalize_dtype(self.param_dtype), jnp.floating):
            raise InputError(f"`param_dtype` must be a real floating type, but is {self.param_dtype}.")
        if self.positive and not self.invariant:
            raise InputError("`invariant=False` acts on the phase, so it needs `positive=False`.")
        n, channels, around = self.lattice.n, check_count("channels", self.channels), self.lattice.surroundings()
        v = visible_units(x)

        # Arrays are (sites, channels, batch). On a CPU these products are three times as quick as XLA's convolution.
        def layer(name: str, h: jax.Array, scales: list[float]) -> jax.Array:
            spreads = np.array(scales, dtype)[:, None] / math.sqrt(h.shape[1])
            kernel = self.param(
                name, lambda key: spreads * random_array(jax.random.normal, key, (len(scales), h.shape[1]), dtype)
            )
            if h.shape[2] == 1:  # A Jacobian's row. The other form's derivative would hold a kernel for each site.
                return matmul(h[..., 0], kernel.T)[..., None]
            return matmul(jnp.broadcast_to(kernel, (n, *kernel.shape)), h)

        def convolved(name: str, h: jax.Array) -> jax.Array:
            # Without the barrier, XLA would compute the activation again for each site that reads it.
            h = h if self.lattice.periodic else jnp.pad(h, ((0, 1), (0, 0), (0, 0)))
            bias = self.param(f"{name}_bias", nn.initializers.zeros, (channels,), dtype)
            return (
                layer(name, jax.lax.optimization_barrier(h)[around].reshape(n, -1, h.shape[2]), [1] * channels)
                + bias[None, :, None]
            )

        h = convolved("layer_0", v.reshape(-1, n).T[:, None].astype(dtype))
        for number in range(1, check_count("depth", self.depth)):
            h = (h + convolved(f"layer_{number}", nn.gelu(h))) / math.sqrt(2)
        out = layer("head", nn.gelu(h), [0.02] + [0.3] * 4 * (not self.positive))
        logs = out[:, 0].sum(0)
        if not self.positive:
            own = 0 if self.invariant else self.param("sites", nn.initializers.zeros, (n, 4, 1), dtype)
            sizes, angles = jnp.split(out[:, 1:] + own, 2, 1)
            top = jax.lax.stop_gradient(sizes.max((0, 1), keepdims=True))
            real, imag = (jnp.sum(jnp.exp(sizes - top) * wave(angles), (0, 1)) for wave in (jnp.cos, jnp.sin))
            logs = jax.lax.complex(logs + top[0, 0] + jnp.log(jnp.hypot(real, imag)), jnp.arctan2(imag, real))
        return phased(self, logs.reshape(v.shape[:-1]), v)
