"""What commands cost as the number of stored environments grows."""

import asyncio
import os
from pathlib import Path
from statistics import median

import zstandard

from .broker import Broker, Stored
from .installation import SERVICES, Installation, installation
from .meters import timed
from .options import Options
from .processes import expect
from .projects import Grid
from .report import Table, duration, progress, ratio

ORIGINAL = "original"
GRID = Grid(3, 1)

# A pass of ebb-gc would fall into some samples and not into others.
WITHOUT_GC = tuple(service for service in SERVICES if service != "gc")


async def traces(broker: Broker) -> list[Stored]:
    return [
        *await broker.all("EBB_RECORDS", f"ebb.record.environment.{ORIGINAL}"),
        *await broker.all("EBB_HISTORY", f"ebb.history.{ORIGINAL}.>"),
        *await broker.all("EBB_EVENTS", f"ebb.event.{ORIGINAL}.*"),
    ]


async def clone(broker: Broker, message: Stored, name: str) -> None:
    # Only whole strings change, so that the names of objects stay true.
    data = message.plain().replace(f'"{ORIGINAL}"'.encode(), f'"{name}"'.encode())
    # The broker would drop a message whose id it has seen.
    headers = {key: value for key, value in message.headers.items() if not key.startswith("Nats-")}
    await broker.jetstream.publish(
        message.subject.replace(ORIGINAL, name),
        zstandard.compress(data, 1) if message.is_compressed else data,
        headers=headers,
    )


async def fill(ebb: Installation, messages: list[Stored], numbers: range) -> None:
    """Restarts the broker without syncs for the copying, which would otherwise take minutes."""
    await ebb.stop()
    await ebb.start((), synced=False)
    for number in numbers:
        await asyncio.gather(*(clone(ebb.broker, message, f"pr-{number}") for message in messages))
    await ebb.stop()
    os.sync()
    await ebb.start(WITHOUT_GC)


async def time_commands(
    ebb: Installation, project: Path, stored: int, options: Options
) -> dict[str, float]:
    async def time_of(samples: int, *arguments: str | Path) -> float:
        return median([await timed(ebb.cli(*arguments)) for _ in range(samples)])

    # These checks also warm the broker after its restart.
    listed = await ebb.json("list")
    ready = {status["environment"] for status in listed if status["status"] == "ready"}
    expect("ready environments", len(ready), stored)
    expect("gc's tasks", await ebb.json("gc", "--dry-run"), [])
    expect("a clone's outputs", await ebb.json("output", f"pr-{stored - 1}"), GRID.outputs())

    few, many = options.rounds, options.rounds * (1 if options.quick else 10)
    times = {
        "`ebb list --json`": await time_of(few, "list", "--json"),
        "`ebb gc --dry-run`": await time_of(few, "gc", "--dry-run"),
        "`ebb status`": await time_of(many, "status", ORIGINAL),
        "`ebb up`, nothing changed": await time_of(many, "up", ORIGINAL, project),
    }
    await ebb.expect(ORIGINAL, "ready", len(GRID))
    await ebb.expect_applied(ORIGINAL, set())
    return times


async def scale(options: Options) -> None:
    small, large = (5, 50) if options.quick else (100, 10_000)
    async with installation(options, services=WITHOUT_GC) as ebb:
        project = GRID.for_ebb(ebb.folder / "project")
        await ebb.up(ORIGINAL, project)
        await ebb.settle(ORIGINAL)
        messages = await traces(ebb.broker)

        times = []
        for numbers in (range(1, small), range(small, large)):
            progress(f"scale: {numbers.stop:,} environments")
            await fill(ebb, messages, numbers)
            times.append(await time_commands(ebb, project, numbers.stop, options))

    method = (
        f"Medians. One environment of {len(GRID)} stacks is real. The others are copies of its "
        f"record, history and events, {len(messages)} messages each; they share its objects, and "
        "have no requests or logs. A stack that an up skips is not refreshed."
    )
    table = Table("scale", method, "command", f"{small:,} stored", f"{large:,} stored", "ratio")
    for command, before in times[0].items():
        after = times[1][command]
        table.row(command, duration(before), duration(after), ratio(after, before))
