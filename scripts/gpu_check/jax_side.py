"""JAX's turn in the race: it writes a program's files, and measures its own results and speed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from comparison import Expected, allowance
from programs import Program, Tree


@dataclass(frozen=True)
class Turn:
    version: str
    device: str
    on_gpu: bool
    module: Path
    inputs: list[Path]
    expected: list[Expected]
    seconds: float
    # The bytes that the device's memory moves in a second, if the program needs that figure.
    bandwidth: float | None


def median_seconds(step: Callable, state: Tree, inputs: Tree, duration: float) -> float:
    """Times steps as `chorus bench` does: each is awaited, and its state is fed back."""
    times: list[float] = []
    end = time.perf_counter() + duration
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        state, outputs = step(state, inputs)
        # One execution makes all the results, and awaiting each would add Python's time.
        jax.tree.leaves(outputs or state)[0].block_until_ready()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure_bandwidth(size: int) -> float:
    """The better of reading an array, and of reading and writing it."""
    repeats = 20
    array = jnp.ones(size // 4, "float32")
    read, rewrite = jax.jit(jnp.sum), jax.jit(jnp.negative, donate_argnums=0)
    best = 0.0
    for _ in range(4):
        start = time.perf_counter()
        jax.block_until_ready([read(array) for _ in range(repeats)])
        middle = time.perf_counter()
        for _ in range(repeats):
            array = rewrite(array)
        array.block_until_ready()
        best = max(best, 1 / (middle - start), 2 / (time.perf_counter() - middle))
    return best * repeats * size


def named_arrays(state: Tree, outputs: Tree) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path({"state": state}) + jax.tree.leaves_with_path(outputs)
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): np.array(leaf)
        for path, leaf in leaves
    }


def expect(
    program: Program,
    folder: Path,
    before: dict[str, np.ndarray],
    exact: dict[str, np.ndarray],
    results: dict[str, np.ndarray],
) -> list[Expected]:
    expected = []
    for name, result in results.items():
        if result.dtype.kind == "i":
            expected.append(Expected(name, result.dtype, result.shape))
            continue
        allowed = allowance(exact[name], result, before.get(name), program.tolerance)
        if not np.isfinite(allowed).all():
            raise ArithmeticError(f"JAX's own {name} is not finite")
        path = folder / f"exact-{name}.npy"
        np.save(path, exact[name])
        expected.append(Expected(name, result.dtype, result.shape, path, allowed))
    return expected


def take_turn(make: Callable[[bool], Program], small: bool, folder: Path, duration: float) -> Turn:
    program = make(small)
    bandwidth = measure_bandwidth(1 << (24 if small else 31)) if program.bytes_read else None
    state, inputs = program.arguments()
    before, paths = named_arrays(state, {}), []
    for k, leaf in enumerate(jax.tree.leaves((state, inputs))):
        paths.append(folder / f"input-{k}.npy")
        np.save(paths[-1], np.array(leaf))

    # Chorus keeps f32 products exact, where JAX's default on a GPU is TF32.
    exact = None
    if program.dtype != "float32":
        with jax.default_matmul_precision("highest"):
            exact = named_arrays(*jax.jit(partial(program.step, "float32"))(state, inputs))
    with jax.default_matmul_precision("highest" if program.dtype == "float32" else "default"):
        step = jax.jit(partial(program.step, program.dtype), donate_argnums=0, keep_unused=True)
        # Chorus reads what JAX exports for the CPU, which has no calls into XLA's GPU runtime.
        lowered = step.trace(state, inputs).lower(lowering_platforms=("cpu",))
        module = folder / "module.hlo"
        module.write_text(lowered.as_text("hlo", debug_info=True))
        state, outputs = step(state, inputs)
        results = named_arrays(state, outputs)
        seconds = median_seconds(step, state, inputs, duration)

    expected = expect(program, folder, before, exact or results, results)
    device = jax.devices()[0]
    on_gpu = device.platform == "gpu"
    return Turn(
        jax.__version__, device.device_kind, on_gpu, module, paths, expected, seconds, bandwidth
    )
