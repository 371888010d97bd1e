"""Small networks of the kinds that NetKet's users train on square lattices."""

import math

import flax.linen as nn
import jax.numpy as jnp


class ConvNet(nn.Module):
    """Translation invariant, so parameters trained on one lattice start the training on a larger one."""

    @nn.compact
    def __call__(self, spins):
        side = math.isqrt(spins.shape[-1])
        x = spins.reshape(-1, side, side, 1).astype(jnp.float32)
        x = nn.gelu(nn.Conv(8, (3, 3), padding="CIRCULAR")(x))
        x = x + nn.gelu(nn.Conv(8, (3, 3), padding="CIRCULAR")(x))
        x = nn.Dense(1, kernel_init=nn.initializers.normal(0.01))(x)
        return x.sum((1, 2, 3)).reshape(spins.shape[:-1])


class Transformer(nn.Module):
    """One block of two-headed attention over 2×2 patches."""

    @nn.compact
    def __call__(self, spins):
        half = math.isqrt(spins.shape[-1]) // 2
        x = spins.reshape(-1, half, 2, half, 2).swapaxes(2, 3).reshape(-1, half**2, 4).astype(jnp.float32)
        x = nn.Dense(12)(x)
        row, column = jnp.divmod(jnp.arange(half**2), half)
        bias = self.param("offsets", nn.initializers.normal(1.0), (2, half, half), jnp.float32)
        bias = bias[:, row[:, None] - row, column[:, None] - column]
        heads = nn.DenseGeneral((3, 2, 6))(nn.LayerNorm()(x))
        attended = nn.dot_product_attention(*jnp.unstack(heads, axis=2), bias=bias)
        x = x + nn.DenseGeneral(12, axis=(-2, -1))(attended)
        x = nn.gelu(nn.Dense(24)(nn.LayerNorm()(x)))
        return nn.Dense(1, kernel_init=nn.initializers.normal(0.01))(x).sum((1, 2)).reshape(spins.shape[:-1])
