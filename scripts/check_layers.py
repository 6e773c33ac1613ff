#!/usr/bin/env python3
"""Checks that includes run one way, that heavy libraries stay in their folders, and that the
runtime has no lock. Run it from the root of the checkout."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

CORE = {"runtime/core"}
DEVICE = CORE | {"runtime/device"}
PLATFORMS = DEVICE | {"runtime/collective", "runtime/host", "runtime/cuda"}

# What each folder may include, besides itself.
MAY_INCLUDE = {
    "runtime/core": set(),
    "runtime/device": CORE,
    "runtime/transfer": DEVICE,
    "runtime/collective": DEVICE,
    "runtime/host": DEVICE | {"runtime/collective"},
    "runtime/cuda": DEVICE | {"runtime/collective"},
    "runtime/hlo": CORE,
    "runtime/plan": DEVICE | {"runtime/hlo"},  # For MemoryKind; it links to no device.
    "runtime/compile": PLATFORMS | {"runtime/hlo", "runtime/plan"},
    "messages": DEVICE,
    "actors": PLATFORMS | {"runtime/transfer", "messages"},
}

# Where each library's headers may appear.
LIBRARY_HOMES = {
    r"caf/": {"messages", "actors"},
    r"llvm/|llvm-c/": {"runtime/compile"},
    r"cuda\w*\.h|cublas|cudnn|nccl": {"runtime/cuda", "runtime/compile"},
}

LOCKS = re.compile(
    r"\b(\w*mutex\w*|condition_variable\w*|lock_guard|unique_lock|scoped_lock|Mutex\w*|CondVar"
    r"|pthread_(cond|spin|rwlock)\w*|SpinLock|atomic_flag)\b"
)


def complaints(path: Path, layer: str) -> Iterator[str]:
    for number, line in enumerate(path.read_text().splitlines(), 1):
        code = line.split("//")[0]
        if layer != "runtime/compile" and (lock := LOCKS.search(code)):
            yield f"{path}:{number}: {lock[0]}: state has one owner, so nothing here locks"
        include = re.match(r'#include ([<"])(.*)[>"]', code)
        if not include:
            continue
        header = include[2]
        allowed = tuple(f"chorus/{folder}/" for folder in MAY_INCLUDE[layer] | {layer})
        if header.startswith(("chorus/", "demo/", "tests/")) and not header.startswith(allowed):
            yield f"{path}:{number}: {layer} may not include {header}"
        for pattern, homes in LIBRARY_HOMES.items():
            if include[1] == "<" and re.match(pattern, header) and layer not in homes:
                yield f"{path}:{number}: {header} belongs in {' or '.join(sorted(homes))}"


def main() -> int:
    found = [
        complaint
        for layer in MAY_INCLUDE
        for path in sorted(Path(layer).rglob("*"))
        if path.suffix in (".h", ".cc")
        for complaint in complaints(path, layer)
    ]
    for complaint in found:
        print(complaint)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
