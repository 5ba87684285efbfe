"""Runs the benchmarks beside PyTorch, JAX, ONNX Runtime, MXNet and NumPy, and prints their tables."""

import argparse
import os
import secrets

from bench import vector_width


def _options():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only these suites, or the cases with one of these in their name")
    parser.add_argument("--seed", type=int, help="of the sizes and layouts; by default a new one")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--gpu", action="store_true", help="run the cases for a GPU, on cuda:0")
    parser.add_argument("--strain", action="store_true", help="instead, try ten times the size, and a busy core")
    parser.add_argument("--sweep", action="store_true", help="instead, time every operator and list the slowest")
    parser.add_argument("--no-avx512", action="store_true", help="keep us and the peers to AVX2")
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios")
    options = parser.parse_args()
    if options.seed is None:
        options.seed = secrets.randbelow(10**6)
    elif options.seed < 0:
        parser.error("the seed must not be negative")
    return options


def main():
    options = _options()
    words, seed = options.words, options.seed
    print(f"Seed {seed}", flush=True)
    if options.no_avx512:
        vector_width.turn_off_avx512()
        print(vector_width.WITHOUT_A_SWITCH)
    from bench import comparison, startup, strain  # only now, as they import numbagrad
    from bench.suites import SUITES, chosen
    from bench.sweep import report

    if options.sweep:
        return report.run(chosen("sweep", words), seed)
    if options.strain:
        cases = [(key, name, seed) for key in ("operators", "steps") for name in chosen(key, words)]
        return strain.run(cases, options.threads)
    groups = {}
    for key, suite in SUITES.items():
        if key != "sweep" and key.startswith("gpu") == options.gpu and (names := chosen(key, words)):
            if key == "module" and "MXNET_PYTHON" not in os.environ:
                print(f"\n{suite.title}: left out, as MXNET_PYTHON names no Python with MXNet 1.9.1")
                continue
            ratios = comparison.run(key, names, seed, options.threads, "cuda:0" if options.gpu else "cpu")
            groups[suite.title] = ratios[list(ratios)[-1]]
    if not options.gpu and (not words or "start" in words):
        startup.run()
    if options.chart:
        from bench import chart

        chart.draw(groups, options.chart)


if __name__ == "__main__":
    main()
