"""Much work at once: many requests, and many stacks."""

import asyncio

from nats.aio.msg import Msg

from . import projects
from .installation import installation
from .meters import machine_cpu, timed
from .options import Options
from .processes import Failure, expect, wait_for
from .report import Table, duration, progress, ratio


async def burst(options: Options) -> None:
    names = [f"pr-{number}" for number in range(20 if options.quick else 1000)]
    progress(f"burst: {len(names):,} requests")
    async with installation(options) as ebb:
        broker = ebb.broker
        await ebb.up("seed", projects.single(ebb.folder / "project"))
        await ebb.settle("seed")
        body = {"source": await ebb.uploaded_source("seed")}
        answers: dict[str, Msg] = {}

        async def note(event: Msg) -> None:
            answers[event.subject.split(".")[2]] = event

        async def all_answered() -> bool:
            return answers.keys() >= set(names)

        for kind in ("accepted", "rejected"):
            await broker.client.subscribe(f"ebb.event.*.{kind}", cb=note)
        own_before, all_before = ebb.cpu(), machine_cpu()
        await asyncio.gather(*(broker.request("up", name, body) for name in names))
        await wait_for("an answer to every request", all_answered, timeout=600)
        cpu = ebb.cpu() - own_before, machine_cpu() - all_before
        if rejected := [event for event in answers.values() if event.subject.endswith("rejected")]:
            raise Failure(f"{len(rejected)} requests were rejected: {rejected[0].data.decode()}")

        first = await broker.wait_for("EBB_REQUESTS", f"ebb.request.up.{names[0]}")
        accepted = [
            await broker.wait_for("EBB_EVENTS", f"ebb.event.{name}.accepted") for name in names
        ]
        seconds = max(event.time for event in accepted) - first.time

    method = (
        "Raw ups for new environments, published at once, and timed from the first stored request "
        "to the last stored `accepted`. The workers run the first steps meanwhile."
    )
    table = Table(
        "burst", method, "accepted", "time", "a second", "ebb's and NATS's CPU", "all CPU"
    )
    table.row(len(accepted), duration(seconds), f"{len(names) / seconds:.0f}", *map(duration, cpu))


async def time_ups(options: Options, grid: projects.Grid) -> tuple[float, float]:
    progress(f"stacks: {len(grid)}")
    async with installation(options) as ebb:
        project = grid.for_ebb(ebb.folder / "project", converge="off")
        cold = await timed(ebb.up("pr-1", project))
        await ebb.expect_applied("pr-1", set(grid.upstreams()))
        await ebb.expect("pr-1", "ready", len(grid))
        expect("the outputs", await ebb.json("output", "pr-1"), grid.outputs())
        unchanged = await timed(ebb.up("pr-1", project))
        await ebb.expect_applied("pr-1", set())
    return cold, unchanged


async def stacks(options: Options) -> None:
    layers, widths = (2, (1, 2)) if options.quick else (5, (6, 60))
    small, large = (projects.Grid(layers, width) for width in widths)
    times = await time_ups(options, small), await time_ups(options, large)

    method = (
        f"One round. Stacks of one `terraform_data` in {layers} layers, with the default slots and "
        "`converge: off`. A stack that an up skips is not refreshed."
    )
    table = Table("stacks", method, "work", f"{len(small)} stacks", f"{len(large)} stacks", "ratio")
    for work, before, after in zip(("cold up", "nothing changed"), *times, strict=True):
        table.row(work, duration(before), duration(after), ratio(after, before))
