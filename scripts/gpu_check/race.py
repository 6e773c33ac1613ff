"""Races Chorus against JAX for one stage of gpu-check. Only wrong results fail it."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from comparison import compare
from jax_side import Turn, take_turn
from programs import STAGES, Program

BANDWIDTH_GOAL = 0.8
SHOWN_FAULTS = 8
SHOWN_STEPS = 12


class RaceError(Exception):
    pass


class Race:
    def __init__(self, chorus: list[str], small: bool, out: Path) -> None:
        self.chorus, self.small, self.out = chorus, small, out
        self.duration = 0.05 if small else 2.0
        cuda = json.loads(self.call("devices", "--json"))["cuda"]
        if not cuda["devices"]:
            raise RaceError(f"there is no CUDA device: {cuda.get('reason')}")
        self.card = cuda["devices"][0]["name"]

    def call(self, *arguments: str, **environment: str) -> str:
        done = subprocess.run(
            [*self.chorus, *arguments],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        if done.returncode != 0:
            raise RaceError(f"chorus {arguments[0]} ended with status {done.returncode}")
        return done.stdout

    def execute(self, command: str, turn: Turn, *flags: str, **environment: str) -> str:
        inputs = [part for path in turn.inputs for part in ("--input", str(path))]
        return self.call(
            command, str(turn.module), "--platform", "cuda", *inputs, *flags, **environment
        )

    def let_jax_run(self, make: Callable[[bool], Program], folder: Path) -> Turn:
        """JAX has a process of its own, which leaves the card before Chorus starts."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                return pool.submit(take_turn, make, self.small, folder, self.duration).result()
            except Exception as error:
                raise RaceError(f"JAX could not run it: {error!r}") from error

    def keep(self, file: str, record: dict[str, Any]) -> None:
        with (self.out / file).open("a") as stream:
            print(json.dumps(record), file=stream)

    def report_speed(self, program: Program, turn: Turn, seconds: float) -> bool:
        """Prints each speed beside its goal, and returns whether all the goals were reached."""

        def verdict(reached: bool) -> str:
            if not turn.on_gpu:
                return "not judged, since JAX ran on the CPU"
            return "met" if reached else "missed"

        fast = seconds <= turn.seconds
        print(f"  Chorus     {1e3 * seconds:.3f} ms on {self.card}")
        print(f"  speed      {turn.seconds / seconds:.3g} of XLA's; the goal is 1: {verdict(fast)}")
        if turn.bandwidth is None:
            return fast
        rate = program.bytes_read / seconds
        share = rate / turn.bandwidth
        print(
            f"  bandwidth  {rate / 1e9:.4g} GB/s, {share:.0%} of the {turn.bandwidth / 1e9:.4g}"
            f" that JAX measured; the goal is {BANDWIDTH_GOAL:.0%}:",
            verdict(share >= BANDWIDTH_GOAL),
        )
        return fast and share >= BANDWIDTH_GOAL

    def report_profile(self, name: str, turn: Turn) -> None:
        # A step's time covers its kernels only if each launch waits for its kernel.
        flags = ("--profile", "--json", "--seconds", str(self.duration / 8))
        steps = json.loads(self.execute("bench", turn, *flags, CUDA_LAUNCH_BLOCKING="1"))["steps"]
        self.keep("profiles.jsonl", {"program": name, "card": self.card, "steps": steps})
        microseconds: Counter[str] = Counter()
        calls: Counter[str] = Counter()
        for step in steps:
            kind = f"{step['category']:8} {step['operation'] or step['name']} | {step['shapes']}"
            microseconds[kind] += 1e6 * step["seconds"]
            calls[kind] += step["calls"]
        print(f"  {'us':>10} {'share':>6} {'calls':>5}  slowest steps, with each launch awaited")
        for kind, time in microseconds.most_common(SHOWN_STEPS):
            print(f"  {time:10.1f} {time / microseconds.total():6.1%} {calls[kind]:5.0f} ", end=" ")
            print(kind.removesuffix(" | ")[:160])

    def run(self, name: str, make: Callable[[bool], Program], folder: Path) -> bool:
        """Races one program, and returns whether its results are right."""
        program = make(self.small)
        print(f"{name}: {program.description}, in {program.dtype}")
        turn = self.let_jax_run(make, folder)
        place = turn.device if turn.on_gpu else "the CPU"
        print(f"  JAX        {1e3 * turn.seconds:.3f} ms on {place}, with version {turn.version}")

        self.execute("run", turn, "--output-dir", str(folder / "results"))
        faults, worst = compare(folder / "results", turn.expected)
        if faults:
            print(f"  results    WRONG in {len(faults)} of {len(turn.expected)} arrays")
            print(*(f"    {fault}" for fault in faults[:SHOWN_FAULTS]), sep="\n")
        else:
            print(f"  results    right; the largest error is {worst:.0%} of what is allowed")

        bench = json.loads(self.execute("bench", turn, "--json", "--seconds", str(self.duration)))
        reached = self.report_speed(program, turn, bench["median_seconds"])
        figures = {
            "program": name,
            "description": program.description,
            "card": self.card,
            "faults": faults,
            "chorus": bench,
            "jax": {"version": turn.version, "device": turn.device, "median_seconds": turn.seconds},
            "bytes_read": program.bytes_read or None,
            "bandwidth": turn.bandwidth,
        }
        self.keep("race.jsonl", figures)
        if not reached:
            try:
                self.report_profile(name, turn)
            except RaceError as error:
                print(f"  There is no profile, since {error}.")
        return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("--size", choices=("full", "small"), required=True)
    parser.add_argument("--scratch", type=Path, required=True, help="holds a program's arrays")
    parser.add_argument("--out", type=Path, required=True, help="gets the figures and profiles")
    parser.add_argument("chorus", nargs="+", help="the command that starts chorus")
    options = parser.parse_args()
    # JAX takes only the memory that it needs, and none of it is managed.
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_UNIFIED_MEMORY": "0"}

    try:
        race = Race(options.chorus, options.size == "small", options.out)
    except RaceError as error:
        sys.exit(f"The race cannot start: {error}.")
    right = True
    for name, make in STAGES[options.stage].items():
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            try:
                right &= race.run(name, make, Path(folder))
            except (RaceError, OSError) as error:
                print(f"  FAILED: {error}")
                right = False
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
