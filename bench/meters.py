"""Time, CPU and memory, as the kernel counts them."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

TICK = 1 / os.sysconf("SC_CLK_TCK")

# Long enough for Docker to remove the last containers, which is part of the cost.
AFTERMATH = 0.5


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float


async def timed(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


async def cost_of(
    work: Awaitable[object], background: Callable[[], Awaitable[object]] | None = None
) -> Cost:
    """The wall time ends with the work. The CPU time includes what it leaves in the background."""
    before = machine_cpu()
    wall = await timed(work)
    if background:
        await background()
    await asyncio.sleep(AFTERMATH)
    return Cost(wall, machine_cpu() - before)


def machine_cpu() -> float:
    """Busy seconds of all cores, so that containers, dockerd and the broker all count."""
    user, nice, system, _idle, _iowait, irq, softirq = Path("/proc/stat").read_text().split()[1:8]
    return sum(map(int, (user, nice, system, irq, softirq))) * TICK


def process_cpu(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * TICK


def docker_cpu() -> float:
    """dockerd and containerd, with the helpers that mount, unpack and pack for them."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            name, _, fields = stat.read_text().rpartition(")")
            if name.endswith(("(dockerd", "(containerd")):
                ticks += sum(map(int, fields.split()[11:15]))
    return ticks * TICK


def process_memory(pid: int, field: str) -> int:
    """`VmRSS`, or its peak `VmHWM`, in bytes. It is 0 for a process that has ended."""
    try:
        found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return int(found[1]) * 1024 if found else 0
