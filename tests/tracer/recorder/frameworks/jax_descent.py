"""Gradient descent in JAX, which takes gigabytes for its pool and touches little of it."""

import jax
import jax.numpy as jnp


@jax.jit
def step(weights, inputs):
    return weights - 0.1 * jax.grad(lambda w: jnp.tanh(inputs @ w).var())(weights)


inputs = jax.random.normal(jax.random.key(0), (64, 32))
weights = jnp.eye(32)
for _ in range(3):
    weights = step(weights, inputs)
print(float(weights.sum()).hex())
