"""What the programs use when idle, and how much more while they move something large."""

import asyncio
import hashlib
import json
import os
from pathlib import Path

from . import projects
from .installation import SERVICES, Installation, installation
from .meters import process_cpu, process_memory
from .options import Options
from .processes import Failure, expect, output_of, running
from .report import Table, megabytes, progress

SMALL = 100_000
LOG_LIMIT = 100 * 2**20


async def cli_peak(ebb: Installation, *arguments: str | Path) -> int:
    """Runs the CLI with its output in the file `stdout`, and returns its peak memory."""
    with (ebb.folder / "stdout").open("wb") as file:
        async with running(ebb.programs / "ebb", *arguments, env=ebb.env, stdout=file) as process:
            # The peak in a child's rusage would include this process, from before the exec.
            ended, peak = asyncio.create_task(output_of(process, f"ebb {arguments[0]}")), 0
            try:
                while not ended.done():
                    peak = max(peak, process_memory(process.pid, "VmHWM"))
                    await asyncio.wait([ended], timeout=0.002)
            finally:
                ended.cancel()
                await asyncio.wait([ended])
            await ended
    return peak


async def source(ebb: Installation, name: str, size: int) -> int:
    project, blob = projects.single(ebb.folder / name), os.urandom(size)
    (project / "app/blob").write_bytes(blob)
    (project / "app/blob.tf").write_text('output "hash" { value = filesha256("blob") }\n')
    peak = await cli_peak(ebb, "up", name, project)
    arrived = await ebb.json("output", name, "app.hash")
    expect("the hash of the file in the step", arrived, hashlib.sha256(blob).hexdigest())
    return peak


async def state(ebb: Installation, name: str, size: int) -> int:
    resources = [
        {
            "mode": "managed",
            "type": "terraform_data",
            "name": f"r{number}",
            "provider": 'provider["terraform.io/builtin/terraform"]',
            "instances": [{"attributes": {"id": str(number), "input": os.urandom(25_000).hex()}}],
        }
        for number in range(size // 50_000)
    ]
    header = {"version": 4, "terraform_version": "1.11.0", "serial": 1, "lineage": name}
    file = ebb.folder / f"{name}.tfstate"
    file.write_text(json.dumps({**header, "outputs": {}, "resources": resources}))
    push = await cli_peak(ebb, "state", "push", name, "app", file)
    pull = await cli_peak(ebb, "state", "pull", name, "app")
    if json.loads((ebb.folder / "stdout").read_bytes())["resources"] != resources:
        raise Failure("the state that was pulled is not the one that was pushed")
    return max(push, pull)


async def log(ebb: Installation, name: str, size: int) -> int:
    hook = f"head -c {size * 3 // 4} /dev/urandom | base64; echo the-last-line"
    project = projects.single(ebb.folder / name, {"after_apply": [hook]})
    peak = max(await cli_peak(ebb, "up", name, project), await cli_peak(ebb, "logs", name))
    text = (ebb.folder / "stdout").read_bytes()
    if len(text) < 0.9 * min(size, LOG_LIMIT) or b"the-last-line" not in text[-1000:]:
        raise Failure(f"the log is cut short, at {megabytes(len(text))}")
    return peak


async def idle(options: Options) -> None:
    seconds = 1 if options.quick else 10
    async with installation(options) as ebb:
        await ebb.up("pr-1", projects.single(ebb.folder / "project"))
        await ebb.cli("destroy", "pr-1")
        await asyncio.sleep(1)
        before = {name: process_cpu(service.pid) for name, service in ebb.services.items()}
        await asyncio.sleep(seconds)

        method = f"Over {seconds} s, after one up and one destroy."
        table = Table("memory: idle", method, "program", "RSS", "share of a core")
        for name, service in ebb.services.items():
            expect(f"the exit code of {name}", service.returncode, None)
            share = (process_cpu(service.pid) - before[name]) / seconds
            table.row(name, megabytes(process_memory(service.pid, "VmRSS")), f"{share:.1%}")


def peaks(ebb: Installation, cli: int) -> list[int]:
    return [cli, *(process_memory(service.pid, "VmHWM") for service in ebb.services.values())]


async def memory(options: Options) -> None:
    progress("memory")
    await idle(options)

    size = 2_000_000 if options.quick else 200_000_000
    method = (
        f"Growth of peak RSS, from the same work with {megabytes(SMALL)}, in a new installation "
        "for each row. The data is random. A log is cut to 100 MiB."
    )
    table = Table(f"memory: moving {megabytes(size)}", method, "work", "CLI", *SERVICES)
    moves = {"source: `up`": source, "state: `push`, `pull`": state, "hook log: `up`, `logs`": log}
    for work, move in moves.items():
        async with installation(options) as ebb:
            before = peaks(ebb, await move(ebb, "small", SMALL))
            after = peaks(ebb, await move(ebb, "large", size))
            for name, service in ebb.services.items():
                expect(f"the exit code of {name}", service.returncode, None)
        table.row(work, *(megabytes(b - a) for a, b in zip(before, after, strict=True)))
