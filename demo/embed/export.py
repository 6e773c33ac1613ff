#!/usr/bin/env python3
"""Writes model.hlo, model.safetensors, score.hlo and stage.hlo beside this file. Needs jax."""

import json
from pathlib import Path

import jax
import numpy as np


def model(weights: jax.Array, x: jax.Array) -> jax.Array:
    """Each replica scores its rows of `x`, relative to the best score on any replica."""
    scores = x @ weights
    return scores - jax.lax.pmax(scores.max(), "replicas")


def score(weights: jax.Array, x: jax.Array) -> dict[str, jax.Array]:
    return {"score": x @ weights, "terms": x * weights}


def stage(weights: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    """One residual block of a perceptron."""
    return x + jax.nn.gelu(x @ weights["up"]) @ weights["down"]


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 2)
    mesh = jax.make_mesh((2,), ("replicas",), (jax.sharding.AxisType.Auto,))
    whole, rows = jax.P(), jax.P("replicas")
    replicated = jax.shard_map(model, mesh=mesh, in_specs=(whole, rows), out_specs=rows)
    weights, x = np.array([1, 10, 100], np.float32), np.zeros((4, 3), np.float32)

    folder = Path(__file__).parent
    (folder / "model.hlo").write_text(jax.jit(replicated).lower(weights, x).as_text("hlo"))
    entry = {"dtype": "F32", "shape": weights.shape, "data_offsets": [0, weights.nbytes]}
    header = json.dumps({"weights": entry}).encode().ljust(120)
    contents = len(header).to_bytes(8, "little") + header + weights.tobytes()
    (folder / "model.safetensors").write_bytes(contents)

    lowered = jax.jit(score).lower(weights, x[0])
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(lowered.out_info)]
    (folder / "score.hlo").write_text(f"{lowered.as_text('hlo')}// results: {json.dumps(paths)}\n")

    block = {"up": np.zeros((512, 2048), np.float32), "down": np.zeros((2048, 512), np.float32)}
    lowered = jax.jit(stage).lower(block, np.zeros((256, 512), np.float32))
    (folder / "stage.hlo").write_text(lowered.as_text("hlo"))


if __name__ == "__main__":
    main()
