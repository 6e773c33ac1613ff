"""The programs of the race, at the sizes that people run and at small ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Tree = Any


@dataclass(frozen=True)
class Program:
    """`step(dtype, state, inputs)` computes in `dtype`, and returns the next state and outputs."""

    description: str
    dtype: str
    step: Callable[[str, Tree, Tree], tuple[Tree, Tree]]
    # Makes the state, which is donated and fed back, and the inputs.
    arguments: Callable[[], tuple[Tree, Tree]]
    # The relative error that a result may have besides what JAX's own rounding explains.
    tolerance: float
    # The bytes that a step must read, if the memory's bandwidth is what limits it.
    bytes_read: int = 0


class Random:
    """Makes arrays on JAX's device, the same ones in every run."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.key = jax.random.key(0)

    def next_key(self) -> Array:
        self.key, key = jax.random.split(self.key)
        return key

    def normal(self, *shape: int, scale: float = 1) -> Array:
        return (scale * jax.random.normal(self.next_key(), shape)).astype(self.dtype)

    def weight(self, *shape: int) -> Array:
        return self.normal(*shape, scale=math.prod(shape[:-1]) ** -0.5)

    def gain(self, size: int) -> Array:
        return 1 + self.normal(size, scale=0.1)

    def affine(self, size: int) -> Tree:
        return {"gain": self.gain(size), "bias": self.normal(size, scale=0.1)}

    def below(self, limit: int, *shape: int) -> Array:
        return jax.random.randint(self.next_key(), shape, 0, limit)


def cast(tree: Tree, dtype: str) -> Tree:
    return jax.tree.map(lambda array: array.astype(dtype), tree)


def standardize(x: Array, affine: Tree, axes: tuple[int, ...]) -> Array:
    """A layer norm or a batch norm, by its axes."""
    centred = x.astype("float32") - x.mean(axes, "float32", keepdims=True)
    unit = centred * lax.rsqrt(jnp.square(centred).mean(axes, keepdims=True) + 1e-5)
    return (unit * affine["gain"] + affine["bias"]).astype(x.dtype)


def cross_entropy(logits: Array, labels: Array) -> Array:
    logits = logits.astype("float32")
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1)[..., 0]
    return jnp.mean(jax.nn.logsumexp(logits, axis=-1) - chosen)


def training(small: bool) -> Program:
    depth, heads, width, words = (2, 2, 32, 160) if small else (12, 12, 768, 50304)
    batch, length = (2, 16) if small else (8, 1024)

    def arguments() -> tuple[Tree, Tree]:
        random = Random("float32")
        blocks = [
            {
                "attention_norm": random.affine(width),
                "qkv": random.weight(width, 3 * width),
                "merge": random.weight(width, width),
                "mlp_norm": random.affine(width),
                "widen": random.weight(width, 4 * width),
                "narrow": random.weight(4 * width, width),
            }
            for _ in range(depth)
        ]
        weights = {
            "words": random.normal(words, width, scale=0.05),
            "positions": random.normal(length, width, scale=0.05),
            "blocks": blocks,
            "last_norm": random.affine(width),
        }
        # From a variance of zero, Adam would follow the sign of the smallest gradient.
        state = {
            "weights": weights,
            "mean": jax.tree.map(jnp.zeros_like, weights),
            "variance": jax.tree.map(lambda array: jnp.full_like(array, 1e-8), weights),
        }
        return state, random.below(words, batch, length + 1)

    def loss(weights: Tree, dtype: str, text: Array) -> Array:
        weights = cast(weights, dtype)
        x = weights["words"][text[:, :-1]] + weights["positions"]
        for block in weights["blocks"]:
            qkv = standardize(x, block["attention_norm"], (2,)) @ block["qkv"]
            query, key, value = jnp.split(qkv.reshape(batch, length, 3 * heads, -1), 3, axis=2)
            attended = jax.nn.dot_product_attention(query, key, value, is_causal=True)
            x = x + attended.reshape(batch, length, width) @ block["merge"]
            wide = standardize(x, block["mlp_norm"], (2,)) @ block["widen"]
            x = x + jax.nn.gelu(wide) @ block["narrow"]
        x = standardize(x, weights["last_norm"], (2,))
        return cross_entropy(jnp.einsum("btd,wd->btw", x, weights["words"]), text[:, 1:])

    def step(dtype: str, state: Tree, text: Array) -> tuple[Tree, Tree]:
        value, slopes = jax.value_and_grad(loss)(state["weights"], dtype, text)
        mean = jax.tree.map(lambda old, new: old + (new - old) * 0.1, state["mean"], slopes)
        variance = jax.tree.map(
            lambda old, new: old + (new**2 - old) * 0.001, state["variance"], slopes
        )
        weights = jax.tree.map(
            lambda old, m, v: old - 3e-4 * m * lax.rsqrt(v + 1e-16),
            state["weights"],
            mean,
            variance,
        )
        return {"weights": weights, "mean": mean, "variance": variance}, {"loss": value}

    description = f"GPT-2 with Adam, {depth} layers of {width}, on {batch} x {length} tokens"
    return Program(description, "bfloat16", step, arguments, tolerance=0.01)


def rms_norm(x: Array, gain: Array) -> Array:
    wide = x.astype("float32")
    size = jnp.sqrt(jnp.mean(wide**2, axis=-1, keepdims=True) + 1e-5)
    return (wide / size * gain).astype(x.dtype)


def rotate(x: Array, position: Array) -> Array:
    half = x.shape[-1] // 2
    angles = position * 500_000.0 ** (-jnp.arange(half) / half)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    low, high = x[..., :half], x[..., half:]
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1).astype(x.dtype)


def decoding(batch: int, small: bool) -> Program:
    depth, width, inner, words = (2, 64, 96, 300) if small else (4, 4096, 14336, 128256)
    groups, head, length = (2, 16, 24) if small else (8, 128, 2048)
    matrices = {
        "query": (width, width),
        "key": (width, groups * head),
        "value": (width, groups * head),
        "merge": (width, width),
        "gate": (width, inner),
        "widen": (width, inner),
        "narrow": (inner, width),
    }
    cache_shape = (batch, length, groups, head)

    def arguments() -> tuple[Tree, Tree]:
        random = Random("bfloat16")
        blocks = [
            {name: random.weight(*shape) for name, shape in matrices.items()}
            | {"attention_norm": random.gain(width), "mlp_norm": random.gain(width)}
            for _ in range(depth)
        ]
        # One head of each group attends to the newest token, which would be lost among the others.
        for block in blocks:
            first = block["query"].reshape(width, groups, -1)[..., :head]
            block["key"] = first.reshape(matrices["key"])
        weights = {
            "words": random.normal(words, width),
            "blocks": blocks,
            "last_norm": random.gain(width),
            "unembed": random.weight(width, words),
        }
        # Large keys make attention selective, so that a fault in it shows in the logits.
        caches = [
            {"keys": random.normal(*cache_shape, scale=3), "values": random.normal(*cache_shape)}
            for _ in range(depth)
        ]
        return caches, (weights, random.below(words, batch), jnp.int32(length - 4))

    def attend(x: Array, block: Tree, cache: Tree, position: Array) -> tuple[Array, Tree]:
        query = rotate((x @ block["query"]).reshape(batch, groups, -1, head), position)
        key = rotate((x @ block["key"]).reshape(batch, groups, head), position)
        value = (x @ block["value"]).reshape(batch, groups, head)
        keys = lax.dynamic_update_index_in_dim(cache["keys"], key, position, 1)
        values = lax.dynamic_update_index_in_dim(cache["values"], value, position, 1)
        scores = jnp.einsum("bgqh,btgh->bgqt", query, keys, preferred_element_type="float32")
        shares = jax.nn.softmax(scores * head**-0.5, where=jnp.arange(length) <= position)
        mixed = jnp.einsum("bgqt,btgh->bgqh", shares.astype(x.dtype), values)
        return mixed.reshape(batch, width) @ block["merge"], {"keys": keys, "values": values}

    def step(dtype: str, caches: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        weights, tokens, position = inputs
        weights, updated = cast(weights, dtype), []
        x = weights["words"][tokens]
        for block, cache in zip(weights["blocks"], cast(caches, dtype), strict=True):
            change, cache = attend(rms_norm(x, block["attention_norm"]), block, cache, position)
            updated.append(cache)
            x = x + change
            y = rms_norm(x, block["mlp_norm"])
            x = x + (jax.nn.silu(y @ block["gate"]) * (y @ block["widen"])) @ block["narrow"]
        logits = (rms_norm(x, weights["last_norm"]) @ weights["unembed"]).astype("float32")
        best, indices = lax.top_k(logits, 40)
        return updated, {"logits": logits, "top_values": best, "top_indices": indices}

    per_block = sum(map(math.prod, matrices.values())) + 2 * math.prod(cache_shape)
    return Program(
        f"a token through {depth} Llama layers of {width} and the head, at batch {batch}",
        "bfloat16",
        step,
        arguments,
        tolerance=0.01,
        bytes_read=2 * (depth * per_block + width * words),
    )


def convnet(dtype: str, small: bool) -> Program:
    batch, side, classes = (4, 24, 10) if small else (64, 224, 1000)
    widths = (8, 16) if small else (64, 64, 128, 128, 256, 256, 512, 512)

    def arguments() -> tuple[Tree, Tree]:
        random = Random("float32")

        def layer(window: int, before: int, after: int) -> Tree:
            return {"filter": random.weight(window, window, before, after)} | random.affine(after)

        blocks = [
            {"first": layer(3, before, after), "second": layer(3, after, after)}
            | ({"shortcut": layer(1, before, after)} if before != after else {})
            for before, after in zip((widths[0], *widths), widths, strict=False)
        ]
        weights = {
            "stem": layer(7, 3, widths[0]),
            "blocks": blocks,
            "classes": random.weight(widths[-1], classes),
        }
        images = random.normal(batch, side, side, 3).astype(dtype)
        return weights, (images, random.below(classes, batch))

    def convolve(x: Array, layer: Tree, stride: int = 1) -> Array:
        y = lax.conv_general_dilated(
            x, layer["filter"], (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        return standardize(y, layer, (0, 1, 2))

    def pool(x: Array) -> Array:
        window = (1, 3, 3, 1), (1, 2, 2, 1), "SAME"
        if dtype == "float32":
            return lax.reduce_window(x, -math.inf, lax.max, *window)
        # In 16 bits, rounding would often decide which element gets a maximum's gradient.
        return lax.reduce_window(x, 0.0, lax.add, *window) / 9

    # SiLU takes the place of ReLU, whose gradient jumps when a rounding changes a sign.
    def loss(weights: Tree, dtype: str, images: Array, labels: Array) -> Array:
        weights = cast(weights, dtype)
        x = pool(jax.nn.silu(convolve(images.astype(dtype), weights["stem"], 2)))
        for block in weights["blocks"]:
            stride = 2 if "shortcut" in block else 1
            y = convolve(jax.nn.silu(convolve(x, block["first"], stride)), block["second"])
            x = jax.nn.silu(y + (convolve(x, block["shortcut"], 2) if stride == 2 else x))
        return cross_entropy(x.mean((1, 2)) @ weights["classes"], labels)

    def step(dtype: str, weights: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        value, slopes = jax.value_and_grad(loss)(weights, dtype, *inputs)
        return jax.tree.map(lambda old, slope: old - 0.05 * slope, weights, slopes), {"loss": value}

    layers = 2 * len(widths) + 2
    description = f"a training step of ResNet-{layers} on {batch} images of {side} x {side}"
    return Program(description, dtype, step, arguments, tolerance=0.01)


def launch(small: bool) -> Program:
    def arguments() -> tuple[Tree, Tree]:
        random = Random("float32")
        return random.normal(256), random.normal(256)

    def step(dtype: str, total: Array, term: Array) -> tuple[Tree, Tree]:
        return total + term, {}

    return Program("a sum of two vectors of 256", "float32", step, arguments, tolerance=0)


# The programs of each stage, by name. Each is made from whether it should be small.
STAGES: dict[str, dict[str, Callable[[bool], Program]]] = {
    "launch": {"launch": launch},
    "decoding": {"decoding-1": partial(decoding, 1), "decoding-8": partial(decoding, 8)},
    "training": {"training": training},
    "convnet": {
        "convnet-bf16": partial(convnet, "bfloat16"),
        "convnet-f32": partial(convnet, "float32"),
    },
}
