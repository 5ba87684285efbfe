"""Times each case for every contestant, in alternating rounds, after checking that the results agree."""

import argparse
import multiprocessing
import statistics
import time

import numpy as np

from bench import startup
from bench.cases import LENGTHS, OPERATORS, STEPS
from bench.libraries import CONTESTANTS
from bench.worker import serve

# A title, the cases, who runs them, the seconds per round, and the speed ratios to show.
SUITES = [
    (
        "Single operators",
        OPERATORS,
        ["numbagrad", "torch", "jax.jit"],
        0.25,
        {"vs torch": ("numbagrad", ["torch"]), "vs fastest": ("numbagrad", ["torch", "jax.jit"])},
    ),
    (
        "Loss and all gradients",
        STEPS,
        list(CONTESTANTS),
        0.4,
        {
            "eager vs torch": ("numbagrad", ["torch"]),
            "jit vs fastest": ("numbagrad.jit", ["torch", "torch.compile", "jax.jit"]),
        },
    ),
    ("First calls", LENGTHS, ["numbagrad.jit", "jax.jit"], 0, {"vs jax.jit": ("numbagrad.jit", ["jax.jit"])}),
]
ROUNDS, FIRST_CALL_ROUNDS = 5, 3


class Contestants:
    def __init__(self, threads):
        self.threads, self.connections = threads, {}

    def ask(self, name, request):
        if name not in self.connections:
            context = multiprocessing.get_context("spawn")
            self.connections[name], theirs = context.Pipe()
            context.Process(target=serve, args=(name, self.threads, theirs)).start()
            theirs.close()
        self.connections[name].send(request)
        answer = self.connections[name].recv()
        time.sleep(0.05)  # for its threads to stop spinning
        return answer

    def close(self):
        for connection in self.connections.values():
            connection.close()


def check_agreement(case, results):
    *others, (last, expected) = results.items()
    for name, arrays in others:
        for got, want in zip(arrays, expected, strict=True):
            if got.shape != want.shape or not np.abs(got - want).max() <= 1e-3 * np.abs(want).max() + 1e-6:
                raise SystemExit(f"{case}: {name} and {last} disagree")


def shown(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases with one of these in their name")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    contestants = Contestants(options.threads)
    try:
        for title, cases, names, seconds, ratios in SUITES:
            chosen = [case for case in cases if not options.words or any(word in case for word in options.words)]
            if chosen:
                print(f"\n| {' | '.join([title, *names, *ratios])} |\n|---{'|--:' * (len(names) + len(ratios))}|")
            for case in chosen:
                check_agreement(case, {name: contestants.ask(name, case) for name in names})
                rounds = [
                    {name: contestants.ask(name, seconds) for name in names}
                    for _ in range(ROUNDS if seconds else FIRST_CALL_ROUNDS)
                ]
                taken = {name: statistics.median(each[name] for each in rounds) for name in names}
                speeds = [f"{min(map(taken.get, peers)) / taken[ours]:.2f}" for ours, peers in ratios.values()]
                print(f"| {' | '.join([case, *map(shown, taken.values()), *speeds])} |", flush=True)
    finally:
        contestants.close()
    if not options.words or "start" in options.words:
        taken = startup.measure()
        fastest = min(map(taken.get, startup.PEERS))
        print("\n| Start to first gradient | time | vs fastest |\n|---|--:|--:|")
        for name, seconds in taken.items():
            print(f"| {name} | {shown(seconds)} | {fastest / seconds:.2f} |")


if __name__ == "__main__":
    main()
