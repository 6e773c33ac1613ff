#!/usr/bin/env python3
"""Writes tiny_model/: a made-up model, and what JAX and `tokenizers` make of it.

Needs jax, safetensors and tokenizers 1.
"""

import json
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from safetensors.flax import save_file
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "scripts"), str(ROOT / "demo/generate")]
import check_generate  # noqa: E402
import export  # noqa: E402

CONFIG = {
    **export.ASSUMED,
    "eos_token_id": 2,
    "hidden_size": 32,
    "intermediate_size": 48,
    "max_position_embeddings": 1024,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
    "vocab_size": 512,
}


def train_tokenizer(lines):
    """Merges freely across words, so that a wrong split of the text changes the ids."""
    hidden = [b for b in range(256) if b <= 0x20 or 0x7F <= b <= 0xA0 or b == 0xAD]
    letters = [chr(0x100 + hidden.index(b) if b in hidden else b) for b in range(256)]
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    vocabulary, merges = specials + letters, []
    text = [letters[b] for b in "".join(lines).replace("<|", "").encode()]
    while len(vocabulary) < CONFIG["vocab_size"]:
        pairs = Counter(pairwise(text)).most_common()
        a, b = next(pair for pair, _ in pairs if "".join(pair) not in vocabulary)
        merges.append([a, b])
        vocabulary.append(a + b)
        text = f" {'  '.join(text)} ".replace(f" {a}  {b} ", f" {a}{b} ").split()
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    digits = {"type": "Digits", "individual_digits": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": token, "special": True, **flags}
            for i, token in enumerate(specials)
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [digits, bytewise]},
        "decoder": bytewise,
        "model": {
            "type": "BPE",
            "vocab": {token: i for i, token in enumerate(vocabulary)},
            "merges": merges,
        },
    }


def main():
    folder = Path(__file__).parent / "tiny_model"
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG, indent=2) + "\n")
    export.write_programs(CONFIG, folder)

    random = np.random.default_rng(0)
    shapes = export.weight_shapes(CONFIG)
    weights = {name: random.normal(len(s) == 1, 0.3, s) for name, s in shapes.items()}
    save_file(
        {n: jnp.asarray(w, jnp.bfloat16) for n, w in weights.items()}, folder / "model.safetensors"
    )

    lines = check_generate.varied_lines(400)
    (folder / "tokenizer.json").write_text(json.dumps(train_tokenizer(lines[100:])) + "\n")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()

    prompts = check_generate.PROMPTS
    expected = {
        "lines": [[line, tokenizer.encode(line).ids] for line in lines[:100]],
        "prompts": prompts,
        "answers": check_generate.greedy_answers(folder, prompts, 24),
    }
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
