#!/usr/bin/env python3
"""check_generate.py CHORUS-GENERATE MODEL: compares the demo with JAX and Hugging Face.

The greedy tokens must be those of a plain JAX model that has no cache, and the token ids of 1,000
varied lines those of `tokenizers`. Needs jax, safetensors and tokenizers 1.
"""

import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from safetensors.flax import load_file
from tokenizers import Tokenizer

PROMPTS = [
    "What is the capital of France?",
    "Write a Python function that reverses a string.",
    "Explain gravity to a child.",
    "Combien font 17 × 23 ? Réponds en français.",
    "List three rivers. " * 30 + "Which of them is the longest?",
]
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
PHRASES = [
    *"The quick fox doesn't I'll we'VE it's 'd x_1 a.b(c) 3.14159 1,000 2027 http://a.b/c?d=e".split(),
    *"café naïve Ångström mañana Straße e\u0301 İstanbul привет γειά שלום مرحبا नमस्ते สวัสดี".split(),
    *"你好，世界 東京タワー ひらがな 한국어 𠮷 ½ ² Ⅷ ٣ ３ … — “q” ¿ € ∑".split(),
    *"🙂 👍🏽 👩‍👩‍👧 🇯🇵 ❤️ 🫠 <|im_end|> <|endoftext|> <|im_ <reponame> !!!! aaaaaaaaaaaa".split(),
]
GAPS = [
    "",
    " ",
    " ",
    " ",
    "  ",
    "\t",
    "\n",
    "\r\n",
    " \n  ",
    "\xa0",
    "\u3000",
    "\x85",
    "\x1c",
    "\x04",
]


def varied_lines(count: int) -> list[str]:
    draw = random.Random(0)

    def piece() -> str:
        if draw.random() < 0.1:
            return chr(draw.choice([draw.randrange(1, 0x800), draw.randrange(0x4E00, 0x9FA5)]))
        return draw.choice(PHRASES)

    return [
        "".join(draw.choice(GAPS) + piece() for _ in range(draw.randrange(1, 16)))
        + draw.choice(GAPS)
        for _ in range(count)
    ]


def all_logits(config: dict[str, Any], weights: dict[str, jax.Array], ids: jax.Array) -> jax.Array:
    size = config["hidden_size"] // config["num_attention_heads"]

    def norm(x: jax.Array, name: str) -> jax.Array:
        spread = jnp.sqrt(jnp.mean(x**2, -1, keepdims=True) + config["rms_norm_eps"])
        return x / spread * weights[f"{name}.weight"]

    def dense(x: jax.Array, name: str) -> jax.Array:
        return x @ weights[f"{name}.weight"].T

    def turn(x: jax.Array) -> jax.Array:
        rates = config["rope_theta"] ** (-jnp.arange(size // 2) / (size // 2))
        pairs = x[..., : size // 2] + 1j * x[..., size // 2 :]
        pairs *= jnp.exp(1j * jnp.arange(len(ids))[:, None, None] * rates)
        return jnp.concatenate([pairs.real, pairs.imag], -1)

    x = weights["model.embed_tokens.weight"][ids]
    for at in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        h = norm(x, f"{at}.input_layernorm")
        q, k, v = (dense(h, f"{at}.self_attn.{n}_proj").reshape(len(ids), -1, size) for n in "qkv")
        seen = jax.nn.dot_product_attention(turn(q), turn(k), v, is_causal=True)
        x += dense(seen.reshape(x.shape), f"{at}.self_attn.o_proj")
        h = norm(x, f"{at}.post_attention_layernorm")
        h = jax.nn.silu(dense(h, f"{at}.mlp.gate_proj")) * dense(h, f"{at}.mlp.up_proj")
        x += dense(h, f"{at}.mlp.down_proj")
    return dense(norm(x, "model.norm"), "model.embed_tokens")


def greedy_answers(model: Path, prompts: list[str], count: int) -> list[list[int]]:
    config = json.loads((model / "config.json").read_text())
    weights = jax.tree.map(jnp.float32, load_file(model / "model.safetensors"))
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json")).compile()
    score = jax.jit(lambda weights, ids: all_logits(config, weights, ids))
    answers = []
    for prompt in prompts:
        chat = f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\n{prompt}<|im_end|>\n"
        ids = tokenizer.encode(chat + "<|im_start|>assistant\n").ids
        padded = len(ids) + count
        while len(ids) < padded:
            logits = score(weights, jnp.array(ids + [0] * (padded - len(ids))))
            ids.append(int(logits[len(ids) - 1].argmax()))
        answers.append(ids[-count:])
    return answers


def main(program: str, model: Path) -> int:
    def run(*arguments: str) -> str:
        return subprocess.check_output([program, "--model", str(model), *arguments], text=True)

    lines = varied_lines(1000)
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json")).compile()
    given = map(json.loads, run("--tokenize", "--", *lines).splitlines())
    wrong = [a for a, ids in zip(lines, given, strict=True) if tokenizer.encode(a).ids != ids]
    print(f"{len(lines) - len(wrong)} of {len(lines)} lines have the same ids", *map(repr, wrong))

    expected = greedy_answers(model, PROMPTS, 24)
    flags = ("--json", "--tokens", "24", "--ignore-eos")
    alone = [json.loads(run(*flags, prompt))["tokens"][0] for prompt in PROMPTS]
    together = json.loads(run(*flags, "--replicas", "2", *PROMPTS))["tokens"]
    same = sum(a == b == c for a, b, c in zip(expected, alone, together, strict=True))
    print(f"{same} of {len(PROMPTS)} greedy answers are JAX's, alone and in batches")
    return 0 if not wrong and same == len(PROMPTS) else 1


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
