"""A bar for each case: how many times as fast as the fastest peer we are."""

import matplotlib as mpl
from matplotlib.figure import Figure


def draw(groups, path):
    """`groups` holds ratios by title and case."""
    figure = Figure(figsize=(7, 0.2 * sum(map(len, groups.values())) + 0.5 * len(groups) + 0.4), layout="constrained")
    heights = [len(ratios) + 0.5 for ratios in groups.values()]
    panels = figure.subplots(len(groups), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (title, ratios) in zip(panels, groups.items(), strict=True):
        colours = ["#2a7ab0" if ratio >= 1 else "#d9822b" for ratio in ratios.values()]
        bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(title, loc="left", fontsize=10)
        axes.tick_params(labelsize=8)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    every = [ratio for ratios in groups.values() for ratio in ratios.values()]
    least, most = min(0.5, min(every) / 1.4), 1.4 * max(1, *every)
    axes.set(xscale="log", xlim=(least, most), xlabel="the fastest peer's time over ours")
    ticks = [tick for tick in (0.01, 0.03, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64) if least <= tick < most]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
