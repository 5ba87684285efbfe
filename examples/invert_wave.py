"""Recovers 100 x 100 wave speeds from recordings at the edge of a tank, through a simulation in plain Numba."""

import argparse

import numpy as np
from numba import njit
from scipy.optimize import minimize
from tqdm import tqdm

import numbagrad as ng

SIZE, STEPS, SHOTS, SENSORS = 100, 260, 6, 72
STEP = 0.55  # in cells at speed 1; the scheme is stable up to a speed of 1.28
SMOOTHING = 0.1


@njit
def record(speed, source, sensors, pulse):
    """What the sensors hear of one shot. The tank's walls are a border of zeros around the field."""
    n = len(speed)
    old, now = np.zeros((n + 2, n + 2)), np.zeros((n + 2, n + 2))
    stiffness = (STEP * speed) ** 2
    heard = np.empty((len(pulse), len(sensors)))
    for t in range(len(pulse)):
        for i in range(n):
            for j in range(n):
                here = now[i + 1, j + 1]
                around = now[i, j + 1] + now[i + 2, j + 1] + now[i + 1, j] + now[i + 1, j + 2]
                old[i + 1, j + 1] = 2 * here - old[i + 1, j + 1] + stiffness[i, j] * (around - 4 * here)
        old, now = now, old
        now[source[0] + 1, source[1] + 1] += pulse[t]
        for k in range(len(sensors)):
            heard[t, k] = now[sensors[k, 0] + 1, sensors[k, 1] + 1]
    return heard


@njit
def misfit(unknowns, sources, sensors, pulse, recordings):
    speed = unknowns.reshape(SIZE, SIZE)
    total = SMOOTHING * (np.sum((speed[1:] - speed[:-1]) ** 2) + np.sum((speed[:, 1:] - speed[:, :-1]) ** 2))
    for shot in range(len(sources)):
        total += np.sum((record(speed, sources[shot], sensors, pulse) - recordings[shot]) ** 2)
    return total


def ring(count, radius):
    angles = 2 * np.pi * (np.arange(count) + 0.25) / count
    return np.rint((SIZE - 1) / 2 + radius * np.column_stack([np.sin(angles), np.cos(angles)])).astype(np.int64)


def hidden_field():
    """A face: two fast eyes and a slow smile."""
    y, x = np.mgrid[:SIZE, :SIZE]
    eyes = np.hypot(abs(x - 50) - 15, y - 36) < 8
    smile = (abs(np.hypot(x - 50, y - 48) - 25) < 4) & (y > 57)
    return 1 + 0.12 * eyes - 0.1 * smile


def draw(fields, sources, sensors, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, (title, field) in zip(figure.subplots(1, len(fields)), fields.items(), strict=True):
        image = axes.imshow(field, cmap="RdBu_r", vmin=0.86, vmax=1.14)
        axes.plot(*sensors.T[::-1], ".", color="grey", markersize=3, label="sensors")
        axes.plot(*sources.T[::-1], "*", color="black", label="shots")
        axes.set(title=title, xticks=[], yticks=[])
    figure.axes[1].legend(loc="center")
    figure.colorbar(image, ax=figure.axes, label="wave speed")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", nargs="?", default="wave.png")
    parser.add_argument("--iterations", type=int, default=60)
    options = parser.parse_args()

    truth, start = hidden_field(), np.ones((SIZE, SIZE))
    sources, sensors = ring(SHOTS, 43), ring(SENSORS, 46)
    phase = (np.arange(STEPS) - 24) / 8
    pulse = (1 - 2 * phase**2) * np.exp(-(phase**2))  # Ricker's wavelet
    recordings = np.array([record(truth, source, sensors, pulse) for source in sources])
    recordings += np.random.default_rng(0).normal(0, 0.02 * recordings.std(), recordings.shape)
    data = sources, sensors, pulse, recordings

    with tqdm(total=options.iterations, desc="L-BFGS") as bar:

        def show(intermediate_result):
            bar.set_postfix(misfit=intermediate_result.fun, refresh=False)
            bar.update()

        fit = minimize(
            ng.scipy_objective(ng.differentiable(misfit)),
            start.ravel(),
            args=data,
            jac=True,
            method="L-BFGS-B",
            bounds=[(0.8, 1.25)] * start.size,
            callback=show,
            options={"maxiter": options.iterations},
        )
    found = fit.x.reshape(SIZE, SIZE)
    for name, field in (("before", start), ("after", found)):
        error = np.sqrt(np.mean((field - truth) ** 2))
        print(f"{name}: misfit {misfit(field.ravel(), *data):.3f}, RMS error of the speeds {error:.4f}")
    draw({"true": truth, "start": start, "recovered": found}, sources, sensors, options.plot)
    print(f"saved {options.plot}")


if __name__ == "__main__":
    main()
