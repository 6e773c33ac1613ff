#!/usr/bin/env python3
"""Writes the test programs in programs/, with JAX's results. Needs jax.

  export_programs.py [--scale N] [--out FOLDER] [NAME...]

The stored cases have the scale 1. A larger one gives sizes that are worth timing.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax
from jax.experimental.ode import odeint

PROGRAMS: dict[str, Callable] = {}
rng = np.random.default_rng(0)


def program(build: Callable) -> Callable:
    """Registers a function from the scale to (function, *arguments)."""
    PROGRAMS[build.__name__] = build
    return build


def normal(*shape: int, dtype=np.float32) -> np.ndarray:
    return rng.standard_normal(shape).astype(dtype)


def weights(*shape: int, dtype=np.float32) -> np.ndarray:
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(dtype)


def integers(high: int, *shape: int, dtype=np.int32) -> np.ndarray:
    return rng.integers(0, high, shape).astype(dtype)


def rms_norm(x):
    wide = x.astype(jnp.float32)
    return (wide * lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-6)).astype(x.dtype)


@program
def rotary_decoder(s):
    """Layers under scan, with rotary positions, grouped queries and a gated feed-forward."""
    tokens, head = 9 * s, 4 * min(s, 16)
    width = 4 * head

    def rotate(x):
        angle = jnp.arange(tokens)[:, None, None] * 1e4 ** -jnp.linspace(0, 1, head // 2)
        a, b = jnp.split(x, 2, -1)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    def layer(x, w):
        q, k, v = jnp.split((rms_norm(x) @ w[0]).reshape(tokens, 8, head), [4, 6], 1)
        x += jax.nn.dot_product_attention(rotate(q), rotate(k), v, is_causal=True).reshape(x.shape)
        gate, up = jnp.split(rms_norm(x) @ w[1], 2, -1)
        return x + (jax.nn.silu(gate) * up) @ w[2], None

    shapes = (width, 2 * width), (width, 4 * width), (2 * width, width)
    stacked = [weights(3, *shape) for shape in shapes]
    return lambda x, w: lax.scan(layer, x, w)[0], normal(tokens, width), stacked


@program
def mixture_of_experts(s):
    tokens, width, experts = 12 * s * s, 8 * s, 4

    def route(x, router, w):
        gates, chosen = lax.top_k(jax.nn.softmax(x @ router), 2)
        mask = jax.nn.one_hot(chosen, experts)
        slot = (jnp.cumsum(mask.reshape(-1, experts), 0).reshape(mask.shape) * mask).sum(-1) - 1
        slot = slot.astype(jnp.int32)
        sent = jnp.zeros((experts, tokens // 2, width)).at[chosen, slot].set(x[:, None])
        done = jax.nn.gelu(jnp.einsum("ecd,edf->ecf", sent, w), approximate=False)
        return (done.at[chosen, slot].get(mode="fill", fill_value=0) * gates[..., None]).sum(1)

    return (
        route,
        normal(tokens, width),
        weights(width, experts),
        weights(experts, width, width),
    )


@program
def separable_convolutions(s):
    """The gradients of depthwise, grouped, dilated and transposed convolutions, with batch norm."""
    c = 4 * min(s, 8)

    def loss(w, x):
        def conv(x, k, **options):
            layout = ("NHWC", "HWIO", "NHWC")
            return lax.conv_general_dilated(
                x, k, (1, 1), "SAME", dimension_numbers=layout, **options
            )

        x = conv(x, w[0], feature_group_count=c)
        x = jax.nn.relu6((x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5))
        x = conv(x, w[1], feature_group_count=2, rhs_dilation=(2, 1))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        return jnp.mean(lax.conv_transpose(x, w[2], (2, 2), "SAME") ** 2)

    w = [weights(3, 3, 1, c), weights(3, 3, c // 2, 2 * c), weights(4, 4, 2 * c, c)]
    return jax.value_and_grad(loss), w, normal(2 * min(s, 4), 6 + 3 * s, 7 + 3 * s, c)


@program
def channels_first(s):
    c = 3 * min(s, 16)

    def block(x, a, b):
        y = jax.nn.leaky_relu(lax.conv(x, a, (1, 1), "SAME"))
        y = lax.conv(y, b, (2, 2), "VALID")
        return jax.image.resize(y, (*y.shape[:2], *x.shape[2:]), "bilinear") + x

    return (
        block,
        normal(2, c, 7 + 3 * s, 8 + 3 * s),
        weights(c, c, 3, 3),
        weights(c, c, 2, 2),
    )


@program
def recurrent_gradient(s):
    batch, steps, width = 2 * s, 10 + 4 * s, 6 * s

    def loss(w, xs):
        def cell(h, x):
            r, z = jnp.split(jax.nn.sigmoid(jnp.concatenate([h, x], -1) @ w[0]), 2, -1)
            h = (1 - z) * h + z * jnp.tanh(jnp.concatenate([r * h, x], -1) @ w[1])
            return h, h

        return jnp.sum(lax.scan(jax.checkpoint(cell), xs[0], xs)[1] ** 2)

    w = [weights(2 * width, 2 * width), weights(2 * width, width)]
    return jax.grad(loss), w, normal(steps, batch, width)


@program
def state_space_scan(s):
    def combine(p, q):
        return p[0] * q[0], q[0] * p[1] + q[1]

    def mix(a, b):
        h = lax.associative_scan(combine, (jax.nn.sigmoid(a), b))[1]
        return h, lax.cumlogsumexp(a, 0), lax.cummax(b, 1, reverse=True)

    return mix, normal(13 * s * s, 5 * s), normal(13 * s * s, 5 * s)


@program
def adaptive_ode(s):
    def lorenz(y, _):
        return jnp.stack(
            [10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]
        )

    times = np.linspace(0, 0.5 * min(s, 8), 6)
    return lambda y, t: odeint(lorenz, y, t, rtol=1e-9, atol=1e-9), np.ones(3), times


@program
def gaussian_process(s):
    n = 37 * s

    def evidence(scales, x, y):
        kernel = jnp.exp(-(((x[:, None] - x) * scales) ** 2).sum(-1)) + jnp.eye(n)
        factor = jnp.linalg.cholesky(kernel)
        return y @ jsp.linalg.cho_solve((factor, True), y) / 2 + jnp.log(jnp.diag(factor)).sum()

    return jax.value_and_grad(evidence), normal(3), normal(n, 3), normal(n)


@program
def factorisations(s):
    n = 5 * s

    def factor(a, b):
        square = a[:, :n] + 3 * jnp.eye(n)
        values, vectors = jnp.linalg.eigh(square)
        u, singular, vt = jnp.linalg.svd(a)
        wide = jnp.linalg.svd(a.mT, full_matrices=False)
        return (
            (jnp.linalg.solve(square, b), jnp.linalg.slogdet(square), jnp.linalg.qr(a)),
            (values, vectors**2, singular, u[..., :n] @ vt, u @ u.mT, wide.U @ wide.Vh),
            jsp.linalg.solve_triangular(square, b, trans=1, unit_diagonal=True),
            lax.linalg.triangular_solve(square, b.mT, lower=True),
            lax.linalg.tridiagonal_solve(b[..., 0], 9 + b[..., 1], b[..., 2], b),
            jnp.linalg.cholesky(-square @ square.mT),
        )

    return (
        factor,
        weights(2, n + 2, n, dtype=np.float64),
        normal(2, n, 3, dtype=np.float64),
    )


@program
def pivoted_solve(s):
    n = 37 * s
    return jnp.linalg.solve, normal(n, n, dtype=np.float64), normal(n, 2, dtype=np.float64)


@program
def kalman_filter(s):
    def run(a, h, observations):
        def step(state, y):
            mean, cov = a @ state[0], a @ state[1] @ a.T + 0.1 * jnp.eye(4)
            gain = jnp.linalg.solve(h @ cov @ h.T + jnp.eye(2), h @ cov).T
            mean += gain @ (y - h @ mean)
            return (mean, cov - gain @ h @ cov), mean

        return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)

    return run, 0.8 * weights(4, 4), normal(2, 4), normal(20 * s * s, 2)


@program
def graph_attention(s):
    nodes, edges, width = 11 * s * s, 40 * s * s, 4 * s

    def loss(w, x, source, target):
        h = x @ w
        score = jnp.tanh((h[source] * h[target]).sum(-1))
        score = jnp.exp(score - jax.ops.segment_max(score, target, nodes)[target])
        share = score / jax.ops.segment_sum(score, target, nodes)[target]
        return jnp.mean(jax.ops.segment_sum(share[:, None] * h[source], target, nodes) ** 2)

    ends = integers(nodes, edges), integers(nodes, edges)
    return jax.value_and_grad(loss), weights(width, width), normal(nodes, width), *ends


@program
def periodic_fluid(s):
    def run(u):
        def step(_, u):
            around = sum(jnp.roll(u, shift, axis) for shift in (-1, 1) for axis in (0, 1))
            edges = jnp.pad(u, 1, mode="reflect")
            return u + 0.1 * (around - 4 * u) - 0.05 * u * (edges[2:, 1:-1] - edges[:-2, 1:-1])

        return lax.fori_loop(0, 20, step, u)

    return run, normal(14 * s, 19 * s)


@program
def monte_carlo(s):
    def sample(seed):
        def step(x, key):
            move, test = jax.random.split(key)
            y = x + jax.random.normal(move, x.shape)
            accepted = jnp.log(jax.random.uniform(test, x.shape)) < (x**2 - y**2) / 2
            return jnp.where(accepted, y, x), accepted.mean()

        key = jax.random.key(seed)
        chain = lax.scan(step, jnp.zeros(9 * s * s), jax.random.split(key, 5 * s))
        return (
            chain,
            jax.random.permutation(key, 30 * s),
            jax.random.gamma(key, 2.0, (7 * s,)),
        )

    return sample, np.int32(5)


@program
def hardware_random_bits(s):
    def draw(state):
        algorithms = lax.RandomAlgorithm.RNG_THREE_FRY, lax.RandomAlgorithm.RNG_PHILOX
        kinds = ((3, 6 * s), np.uint32), ((3, 5), np.uint32), ((7,), np.uint64)
        narrow = lax.rng_bit_generator(state, (5, 3), np.uint8)
        return narrow, [
            lax.rng_bit_generator(state, *kind, a) for a in algorithms for kind in kinds
        ]

    return draw, np.array([0x123456789ABCDEF, 2**64 - 3], np.uint64)


@program
def order_statistics(s):
    def summarise(x, keys):
        return (
            (
                jnp.median(x, 0),
                jnp.percentile(x, 30, axis=1),
                jnp.histogram(x, 7, (-3, 3))[0],
            ),
            (
                jnp.searchsorted(jnp.sort(x[0]), x[1]),
                jnp.lexsort(keys),
                jnp.argsort(-x, 0),
            ),
            (jnp.unique(keys, size=6, return_counts=True), jnp.nonzero(x > 1, size=9)),
            (
                jnp.interp(x[2], jnp.sort(x[0]), x[1]),
                jnp.argmin(x, 0),
                lax.top_k(keys, 3),
            ),
        )

    return summarise, normal(5 * s, 70 * s), integers(5, 2, 70 * s)


@program
def quantised_network(s):
    width = 16 * s

    def infer(x, w8, w4, scales, half):
        y = jnp.dot(x, w8, preferred_element_type=jnp.int32) * scales
        grouped = w4.astype(jnp.float32).reshape(4, -1, width) * scales[:4, None, None]
        z = rms_norm(y) @ grouped.reshape(width, width)
        codes = jnp.clip(jnp.round(y / 64), -8, 7).astype(jnp.int4)
        return (
            z,
            codes.T,
            codes.astype(jnp.uint2)[1:, 1:],
            rms_norm(half @ half.T),
            w4[::3].max(0),
        )

    x, w8 = (
        integers(16, 3 * s, width, dtype=np.int8),
        integers(256, width, width, dtype=np.int8),
    )
    w4 = (integers(16, width, width) - 8).astype(jnp.int4)
    scales = (2.0 ** -integers(3, width)).astype(np.float32)
    return infer, x, w8, w4, scales, normal(width, 2 * width, dtype=jnp.bfloat16)


@program
def sequence_alignment(s):
    def align(a, b, emissions, transitions):
        def row(above, symbol):
            def cell(left, x):
                cost = jnp.minimum(jnp.minimum(left, x[0]) + 1, x[1] + (x[2] != symbol))
                return cost, cost

            rest = lax.scan(cell, above[0] + 1, (above[1:], above[:-1], b))[1]
            return jnp.append(above[0] + 1, rest), None

        def viterbi(score, emission):
            paths = score[:, None] + transitions
            return paths.max(0) + emission, paths.argmax(0)

        distances = lax.scan(row, jnp.arange(len(b) + 1), a)[0]
        return distances, lax.scan(viterbi, emissions[0], emissions)

    texts = integers(4, 17 * s), integers(4, 21 * s)
    return align, *texts, normal(18 * s, 3 * s), normal(3 * s, 3 * s)


@program
def special_functions(s):
    def apply(x):
        p, u = jnp.abs(x) + 0.1, jnp.tanh(x)
        on_all = (
            jnp.sinh,
            jnp.cosh,
            jnp.arcsinh,
            jnp.arctan,
            jnp.cbrt,
            jnp.expm1,
            jnp.tan,
        )
        on_positive = (
            jsp.special.gammaln,
            jsp.special.digamma,
            jsp.special.erfc,
            jnp.log1p,
        )
        on_unit = jnp.arcsin, jnp.arccos, jnp.arctanh, jsp.special.erfinv
        singles = [f(x) for f in on_all] + [f(p) for f in on_positive] + [f(u) for f in on_unit]
        return jnp.stack([*singles, p**x, x % p, jnp.arccosh(1 + p), jnp.arctan2(x, u - 0.5)])

    return apply, normal(41 * s**3)


@program
def tensor_shuffles(s):
    def shuffle(x):
        patches = x.reshape(3, 2 * s, 3, 5 * s, 2, -1).transpose(1, 3, 0, 2, 4, 5)
        return (
            patches,
            x.T,
            jnp.tril(x[0, ::2, ::-1]),
            x.sum((0, 2)),
            x.std(1),
            jnp.repeat(x, 2, 2),
        )

    return shuffle, normal(3, 6 * s, 20 * s * s)


@program
def ties_and_masks(s):
    """Gradients of maxima, fully masked rows, and NaNs in sorts and argmax."""

    def run(a, b, c):
        masked = jnp.where(jnp.arange(len(a))[:, None] % 2 == 0, a, -1e30) / 0.7
        return (
            jax.grad(lambda a: jnp.max(a * b + c, 1).sum())(a),
            jax.nn.softmax(masked),
            jnp.argsort(jnp.log(a)),
            jnp.argmax(jnp.log(b), 1),
        )

    return run, *(normal(20 * s, 37) for _ in range(3))


@program
def bayesian_counts(s):
    """What JAX 0.12 writes with fma, exp2, log2 and its own lgamma and digamma."""

    def run(x):
        rate = jnp.exp2(x + jax.random.normal(jax.random.key(1), x.shape))
        slope = jax.grad(lambda r: jsp.special.gammaln(r).sum())(rate)
        return jax.nn.gelu(x, approximate=False), jnp.log2(rate), jsp.special.gammaln(rate), slope

    return run, normal(50 * s)


def save(folder: Path, tree) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for k, leaf in enumerate(jax.tree.leaves(tree)):
        np.save(folder / f"{k}.npy", np.asarray(leaf))


def export(name: str, scale: int, folder: Path) -> None:
    global rng
    rng = np.random.default_rng(list(name.encode()))
    function, *arguments = PROGRAMS[name](scale)
    wide = any(leaf.dtype.itemsize == 8 for leaf in jax.tree.leaves(arguments))
    with jax.enable_x64(wide):
        jitted = jax.jit(function, keep_unused=True)
        save(folder / "inputs", arguments)
        save(folder / "expected", jitted(*arguments))
        (folder / "module.hlo").write_text(jitted.lower(*arguments).as_text("hlo"))
    settings = {"jax": jax.__version__, "tolerance": 1e-8 if wide else 1e-4}
    (folder / "case.json").write_text(json.dumps(settings) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "programs")
    options = parser.parse_args()
    jax.config.update("jax_traceback_in_locations_limit", 0)
    for name in options.names or PROGRAMS:
        export(name, options.scale, options.out / name)


if __name__ == "__main__":
    main()
