#!/usr/bin/env python3
"""Writes the demo's two HLO modules beside this file. Needs jax; running the demo does not."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp

WIDTHS = (784, 256, 256, 10)
BATCH = 64
TEST_BATCH = 100
LEARNING_RATE = 0.05
MOMENTUM = 0.9

Arrays = list[jax.Array]  # Each layer's weights, then its biases.


def logits(parameters: Arrays, images: jax.Array) -> jax.Array:
    x = images.astype(jnp.float32) / 255
    for weights, biases in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
        x = jax.nn.relu(x @ weights + biases)
    return x @ parameters[-2] + parameters[-1]


def loss(parameters: Arrays, images: jax.Array, labels: jax.Array) -> jax.Array:
    log_odds = jax.nn.log_softmax(logits(parameters, images))
    return -jnp.take_along_axis(log_odds, labels[:, None], axis=1).mean()


def sum_over_replicas(x: jax.Array) -> jax.Array:
    """Stands for an all-reduce. JAX's own would fix the number of replicas."""
    return jax.ffi.ffi_call("sum_over_replicas", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def train_step(
    parameters: Arrays,
    velocities: Arrays,
    replicas: jax.Array,
    images: jax.Array,
    labels: jax.Array,
) -> tuple[Arrays, Arrays, jax.Array]:
    local = jax.value_and_grad(loss)(parameters, images, labels)
    mean_loss, gradients = jax.tree.map(lambda x: sum_over_replicas(x) / replicas, local)
    velocities = [MOMENTUM * v + g for v, g in zip(velocities, gradients, strict=True)]
    parameters = [p - LEARNING_RATE * v for p, v in zip(parameters, velocities, strict=True)]
    return parameters, velocities, mean_loss


def count_correct(
    so_far: jax.Array, parameters: Arrays, images: jax.Array, labels: jax.Array
) -> jax.Array:
    return so_far + (logits(parameters, images).argmax(axis=1) == labels).sum()


def with_all_reduces(text: str) -> str:
    """Turns each stand-in into an all-reduce over however many replicas there are."""
    adder = "add_f32 {\n  a = f32[] parameter(0)\n  b = f32[] parameter(1)\n"
    adder += "  ROOT sum = f32[] add(a, b)\n}\n\n"
    stand_in = r'custom-call(\([^)]*\)), custom_call_target="sum_over_replicas".*'
    text = re.sub(stand_in, r"all-reduce\1, replica_groups={}, to_apply=add_f32", text)
    return text.replace("ENTRY ", adder + "ENTRY ")


def batch(size: int) -> tuple[jax.Array, jax.Array]:
    return jnp.zeros((size, WIDTHS[0]), jnp.uint8), jnp.zeros(size, jnp.int32)


def main() -> None:
    layers = zip(WIDTHS, WIDTHS[1:], strict=False)
    model = [jnp.zeros(shape) for rows, columns in layers for shape in ((rows, columns), columns)]
    train = jax.jit(train_step, donate_argnums=(0, 1)).lower(
        model, model, jnp.float32(1), *batch(BATCH)
    )
    count = jax.jit(count_correct, donate_argnums=0).lower(jnp.int32(0), model, *batch(TEST_BATCH))
    folder = Path(__file__).parent
    (folder / "train_step.hlo").write_text(with_all_reduces(train.as_text("hlo")))
    (folder / "count_correct.hlo").write_text(count.as_text("hlo"))


if __name__ == "__main__":
    main()
