"""Judges Chorus's results by how far JAX's own are from those of the same program in f32."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

NORMS = ("root mean square", "largest")
# How many times JAX's error is allowed, in each norm. XLA keeps f32 within a fusion, where Chorus
# rounds after each operation, and the largest error varies more by chance.
ROUNDING_FACTORS = np.array([4, 8])


def norms(array: np.ndarray) -> np.ndarray:
    squares = np.square(array, dtype=np.float64)
    return np.sqrt([squares.mean(), squares.max()])


def allowance(
    exact: np.ndarray, jaxs: np.ndarray, before: np.ndarray | None, tolerance: float
) -> np.ndarray:
    """The error that a result may have, in each norm.

    The tolerance of a state applies to its change, since a step changes little of it.
    """
    change = exact if before is None else exact - before.astype(np.float32)
    rounding = norms(jaxs.astype(np.float32) - exact) + np.finfo(np.float32).eps * norms(exact)
    return ROUNDING_FACTORS * rounding + tolerance * norms(change)


@dataclass(frozen=True)
class Expected:
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    # The file of the result in f32, and the allowance. Indices have neither.
    exact: Path | None = None
    allowed: np.ndarray | None = None


def top_k_fault(logits: np.ndarray, values: np.ndarray, indices: np.ndarray) -> str | None:
    """Checks a top-k against the logits that it came from, so that near-ties do not matter."""
    order = np.argsort(-logits, axis=-1, kind="stable")[:, : values.shape[1]]
    if not np.array_equal(values, np.take_along_axis(logits, order, -1)):
        return "top_values are not the largest logits, in order"
    if not np.array_equal(indices, order):
        return "top_indices are not those of the largest logits, in order"
    return None


def compare(folder: Path, expected: list[Expected]) -> tuple[list[str], float]:
    """Returns the faults of the results in `folder`, and the most of an allowance that one used."""
    faults, worst, results = [], 0.0, {}
    for k, want in enumerate(expected):
        got = np.load(folder / f"{k}.npy", mmap_mode="r")
        if got.dtype.kind == "V" and got.dtype.itemsize == want.dtype.itemsize:
            got = got.view(want.dtype)
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            faults.append(f"{want.name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
            continue
        results[want.name] = got
        if want.exact is None or want.allowed is None:
            continue
        errors = norms(got.astype(np.float32) - np.load(want.exact))
        for norm, error, allowed in zip(NORMS, errors, want.allowed, strict=True):
            if not error <= allowed:
                faults.append(f"{want.name} has a {norm} error of {error:.3g}, over {allowed:.3g}")
                break
            worst = max(worst, error / allowed if error else 0)
    if not faults and "top_indices" in results:
        if fault := top_k_fault(results["logits"], results["top_values"], results["top_indices"]):
            faults.append(fault)
    return faults, float(worst)
