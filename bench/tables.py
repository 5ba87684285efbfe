"""Markdown tables, printed row by row."""


def shown(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def head(*titles):
    print(f"\n| {' | '.join(titles)} |\n|---{'|--:' * (len(titles) - 1)}|")


def _written(cell):
    return cell if isinstance(cell, str) else f"{cell:.2f}" if cell >= 0.1 else f"{cell:.2g}"


def row(*cells):
    print(f"| {' | '.join(map(_written, cells))} |", flush=True)
