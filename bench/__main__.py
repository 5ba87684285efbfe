"""Runs the benchmarks beside PyTorch and JAX, and prints their tables."""

import argparse
import secrets

from bench import comparison, startup, strain
from bench.suites import SUITES


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only these suites, or the cases with one of these in their name")
    parser.add_argument("--seed", type=int, help="of the sizes and layouts; by default a new one")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--gpu", action="store_true", help="run the cases for a GPU, on cuda:0")
    parser.add_argument("--strain", action="store_true", help="instead, try ten times the size, and a busy core")
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios")
    options = parser.parse_args()
    seed = secrets.randbelow(10**6) if options.seed is None else options.seed
    print(f"Seed {seed}")

    def chosen(key):
        words = options.words
        return [name for name in SUITES[key].cases if not words or key in words or any(w in name for w in words)]

    if options.strain:
        cases = [(key, name, seed) for key in ("operators", "steps") for name in chosen(key)]
        return strain.run(cases, options.threads)
    groups = {}
    for key, suite in SUITES.items():
        if chosen(key) and key.startswith("gpu") == options.gpu:
            ratios = comparison.run(key, chosen(key), seed, options.threads, "cuda:0" if options.gpu else "cpu")
            groups[suite.title] = ratios[list(ratios)[-1]]
    if not options.gpu and (not options.words or "start" in options.words):
        startup.run()
    if options.chart:
        from bench import chart

        chart.draw(groups, options.chart)


if __name__ == "__main__":
    main()
