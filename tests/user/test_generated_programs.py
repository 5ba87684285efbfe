"""Seeded Numba programs get Numba's value and the right derivatives, or else a refusal that names a line."""

import collections
import dataclasses
import re
import subprocess
import sys

import numba_programs
import pytest
from numba_programs import FEATURES, Outcome, check, generate, shrink

import numbagrad as ng

BATCH = 200  # Numba never frees what it compiles, so each batch gets a process


def check_seeds(seeds):
    """In another process, so that a crash fails this test alone, and its last line tells the seed."""
    command = [sys.executable, numba_programs.__file__, str(seeds[0]), str(seeds[-1])]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert run.returncode == 0, run.stdout
    counts = collections.Counter(re.findall(r"^seed \d+ \(.*\): (\w+), ", run.stdout, re.MULTILINE))
    assert counts.total() == len(seeds), run.stdout
    assert counts["refused"] <= 0.05 * len(seeds), run.stdout
    assert counts["invalid"] + counts["unstable"] <= 0.05 * len(seeds), run.stdout


def test_a_few_programs():
    check_seeds(range(3))


@pytest.mark.nightly
def test_a_program_for_each_feature():
    check_seeds(range(len(FEATURES)))


@pytest.mark.nightly
@pytest.mark.parametrize("first", range(0, 2000, BATCH))
def test_many_programs(first):
    check_seeds(range(first, first + BATCH))


def test_a_seed_stands_for_one_program():
    sources = [generate(seed).source for seed in range(200)]
    assert len(set(sources)) == len(sources)
    assert sources == [generate(seed).source for seed in range(200)]
    for source in sources:
        compile(source, "<program>", "exec")


def test_a_derivative_that_is_slightly_wrong_is_noticed(monkeypatch):
    def vjp(function, *primals):
        value, pullback = right(function, *primals)
        return value, lambda gradients: [each * 1.0001 for each in pullback(gradients)]

    right = ng.vjp
    monkeypatch.setattr(ng, "vjp", vjp)
    program = generate(2)
    outcome = check(dataclasses.replace(program, dropped=frozenset(program.body), has_checkpoints=False))
    assert outcome.status == "failed"
    assert outcome.detail.startswith("reverse mode and differences")


def test_shrinking_keeps_only_what_fails(monkeypatch):
    program, failure = generate(1), Outcome("failed", "the value")
    culprit = program.body[-1]
    monkeypatch.setattr(numba_programs, "check", lambda each: Outcome("ok") if culprit in each.dropped else failure)
    smaller, _ = shrink(program, failure)
    assert [each for each in smaller.body if each not in smaller.dropped] == [culprit]
