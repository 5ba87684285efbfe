"""Fits a damped pendulum, written as an ordinary Numba function, to noisy angles with SciPy's L-BFGS, and plots it."""

import argparse

import numpy as np
from numba import njit
from scipy.optimize import minimize

import numbagrad as ng

STEP = 0.05


@njit
def swing(parameters, count):
    """The angle at each of `count` times. The pivot has dry friction besides the air's drag."""
    length, drag, friction, angle = parameters
    angles, speed = np.empty(count), 0.0
    for k in range(count):
        angles[k] = angle
        for _ in range(20):
            acceleration = -9.81 / length * np.sin(angle) - drag * speed * abs(speed) - friction * np.tanh(20 * speed)
            speed += STEP / 20 * acceleration
            angle += STEP / 20 * speed
    return angles


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", nargs="?", default="pendulum.png")
    truth = np.array([1.2, 0.08, 0.05, 1.4])
    measured = swing(truth, 200) + np.random.default_rng(0).normal(0, 0.03, 200)
    model = ng.differentiable(swing)

    def misfit(parameters):
        return ((model(parameters, len(measured)) - measured) ** 2).mean()

    bounds = [(0.1, 5), (0, 1), (0, 1), (0, 3)]
    fit = minimize(ng.scipy_objective(misfit), [1.1, 0.0, 0.0, 1.0], jac=True, method="L-BFGS-B", bounds=bounds)
    for name, found, true in zip(("length", "drag", "friction", "first angle"), fit.x, truth, strict=True):
        print(f"{name}: {found:.3f} (true {true})")

    from matplotlib.figure import Figure

    times, axes = STEP * np.arange(len(measured)), Figure(figsize=(7, 3), layout="tight").subplots()
    axes.plot(times, measured, ".", color="grey", label="simulated measurements")
    axes.plot(times, swing(fit.x, len(times)), label="fit")
    axes.set(xlabel="time (s)", ylabel="angle (rad)")
    axes.legend()
    axes.figure.savefig(parser.parse_args().plot)


if __name__ == "__main__":
    main()
