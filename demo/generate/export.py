#!/usr/bin/env python3
"""export.py CONFIG.json FOLDER: writes the programs of a Llama-style model for chorus-generate.

Needs jax; running the demo does not. programs/ is from SmolLM2-135M-Instruct's config.json.
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

# Stands for the length of the cache in the text. model.cc puts the real one in its place.
CONTEXT = 1_000_003
BATCHES = (1, 2, 4, 8)
# Up to 16 rows, the host multiplies by the weights as they lie. A short step also holds up less.
PREFILL_TOKENS = 16

# The entries of config.json that the programs depend on, and that the weights' shapes do not show.
ASSUMED = {"model_type": "llama", "hidden_act": "silu", "rope_scaling": None}
USED = ("num_attention_heads", "num_hidden_layers", "rms_norm_eps", "rope_theta", "vocab_size")

Config = dict[str, Any]
Weights = dict[str, jax.Array]


def weight_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """By the names in Hugging Face's checkpoint."""
    width, inner = config["hidden_size"], config["intermediate_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (shared, width),
        "self_attn.v_proj": (shared, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = (config["vocab_size"], width)
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def project(x: jax.Array, weight: jax.Array) -> jax.Array:
    return jnp.einsum("bti,oi->bto", x, weight.astype(jnp.float32))


def normalize(config: Config, x: jax.Array, scale: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * scale


def rotate(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    low, high = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)


def attend(
    q: jax.Array, k: jax.Array, v: jax.Array, past: list[jax.Array], starts: jax.Array
) -> jax.Array:
    """Each sequence looks at its own cache up to its start, and at the new tokens so far.

    q is [sequence, shared head, head in its group, token, feature].
    """
    old = jnp.stack([jnp.einsum("hgtd,hcd->hgtc", q[i], own[0]) for i, own in enumerate(past)])
    old = jnp.where(jnp.arange(CONTEXT) < starts.reshape(-1, 1, 1, 1, 1), old, -jnp.inf)
    new = jnp.einsum("bhgtd,bhud->bhgtu", q, k)
    new = jnp.where(jnp.tri(k.shape[2], dtype=bool), new, -jnp.inf)
    top = jnp.maximum(old.max(-1, keepdims=True), new.max(-1, keepdims=True))
    old, new = jnp.exp(old - top), jnp.exp(new - top)
    mixed = jnp.stack([jnp.einsum("hgtc,hcd->hgtd", old[i], own[1]) for i, own in enumerate(past)])
    mixed += jnp.einsum("bhgtu,bhud->bhgtd", new, v)
    return mixed / (old.sum(-1, keepdims=True) + new.sum(-1, keepdims=True))


def layer(
    config: Config,
    weights: Weights,
    x: jax.Array,
    past: list[jax.Array],
    starts: jax.Array,
    turn: tuple[jax.Array, jax.Array],
) -> tuple[jax.Array, jax.Array]:
    """Gives the next activations, and the new tokens' keys and values."""
    batch, tokens, width = x.shape
    shared, size = config["num_key_value_heads"], width // config["num_attention_heads"]
    h = normalize(config, x, weights["input_layernorm"])
    q, k, v = (
        project(h, weights[f"self_attn.{name}_proj"])
        .reshape(batch, tokens, -1, size)
        .swapaxes(1, 2)
        for name in "qkv"
    )
    q = (rotate(q, *turn) * size**-0.5).reshape(batch, shared, -1, tokens, size)
    k = rotate(k, *turn)
    mixed = attend(q, k, v, past, starts).transpose(0, 3, 1, 2, 4).reshape(x.shape)
    x += project(mixed, weights["self_attn.o_proj"])
    h = normalize(config, x, weights["post_attention_layernorm"])
    h = jax.nn.silu(project(h, weights["mlp.gate_proj"])) * project(h, weights["mlp.up_proj"])
    return x + project(h, weights["mlp.down_proj"]), jnp.stack([k, v], axis=1)


def step(
    config: Config,
    weights: Weights,
    caches: list[jax.Array],
    tokens: jax.Array,
    starts: jax.Array,
    last: jax.Array,
) -> dict[str, Any]:
    """Adds `tokens` to each sequence's cache from its start, and scores what follows the `last`.

    A cache is [layer, key or value, shared head, position, feature].
    """
    size = config["hidden_size"] // config["num_attention_heads"]
    positions = starts[:, None] + jnp.arange(tokens.shape[1])
    angles = positions[:, None, :, None] * config["rope_theta"] ** (-jnp.arange(0, size, 2) / size)
    turn = jnp.cos(angles), jnp.sin(angles)
    embedding = weights["model.embed_tokens.weight"]
    x = embedding[tokens].astype(jnp.float32)
    # As a jitted function, the layer stands in the text once.
    apply, entries = jax.jit(partial(layer, config)), []
    for i in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{i}."
        own = {
            name.removeprefix(prefix).removesuffix(".weight"): weight
            for name, weight in weights.items()
            if name.startswith(prefix)
        }
        x, entry = apply(own, x, [cache[i] for cache in caches], starts, turn)
        entries.append(entry)
    x = normalize(config, jax.lax.dynamic_slice_in_dim(x, last, 1, 1), weights["model.norm.weight"])
    added = jnp.stack(entries, axis=1)
    return {
        "caches": [
            jax.lax.dynamic_update_slice_in_dim(cache, added[i], starts[i], 3)
            for i, cache in enumerate(caches)
        ],
        "logits": project(x, weights.get("lm_head.weight", embedding))[:, 0],
    }


def export(config: Config, batch: int, tokens: int) -> str:
    array, integer = jax.ShapeDtypeStruct, jnp.int32
    size = config["hidden_size"] // config["num_attention_heads"]
    cache = (config["num_hidden_layers"], 2, config["num_key_value_heads"], CONTEXT, size)
    function = partial(step, config)
    function.__name__ = "step"  # type: ignore[attr-defined]
    lowered = jax.jit(function, donate_argnames="caches").lower(
        {
            name: array(shape, config["torch_dtype"])
            for name, shape in weight_shapes(config).items()
        },
        [array(cache, jnp.float32)] * batch,
        array((batch, tokens), integer),
        array((batch,), integer),
        array((), integer),
    )
    results = [
        jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(lowered.out_info)
    ]
    return f"{lowered.as_text('hlo').rstrip()}\n// results: {json.dumps(results)}\n"


def write_programs(config: Config, folder: Path) -> None:
    for key, value in ASSUMED.items():
        if config.get(key) != value:
            sys.exit(f"only models whose {key} is {value} can be exported")
    settings = {key: config.get(key) for key in (*ASSUMED, *USED)}
    (folder / "exported_for.json").write_text(json.dumps(settings, indent=2) + "\n")
    (folder / "prefill.hlo").write_text(export(config, 1, PREFILL_TOKENS))
    for batch in BATCHES:
        (folder / f"decode_{batch}.hlo").write_text(export(config, batch, 1))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_programs(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
