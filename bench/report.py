"""Results go to stdout as Markdown, and progress to stderr."""

import math
import sys
import textwrap
from collections.abc import Sequence


class Table:
    """Prints each row at once, so that a later failure loses nothing."""

    def __init__(self, title: str, method: str, *columns: str) -> None:
        print(f"\n## {title}\n")
        if method:
            print(textwrap.fill(method, 100, break_on_hyphens=False), end="\n\n")
        self.row(*columns)
        print("|---" * len(columns) + "|", flush=True)

    def row(self, *cells: object) -> None:
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def progress(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if abs(seconds) < 1 else f"{seconds:.2f} s"


def megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"


def ratio(numerator: float, denominator: float) -> str:
    value = numerator / denominator
    return f"{value:.3f}" if value < 0.1 else f"{value:.2f}"


def percentile(samples: Sequence[float], percent: int) -> float:
    """By nearest rank, so that it is always a value that was seen."""
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]
