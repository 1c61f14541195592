"""Running programs, and waiting for things."""

import asyncio
import contextlib
import os
import signal
import socket
import time
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import IO, TypeVar

T = TypeVar("T")


class Failure(Exception):
    """The work was not done, so its time means nothing."""


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise Failure(f"{what}: expected {expected}, found {found}")


@contextlib.asynccontextmanager
async def running(
    *command: str | Path,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdout: int | IO[bytes] = PIPE,
    stderr: int | IO[bytes] = PIPE,
) -> AsyncIterator[Process]:
    """The program gets a process group, so that its children end with it."""
    process = await asyncio.create_subprocess_exec(
        *command,
        env=env,
        cwd=cwd,
        stdin=DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()


async def output_of(process: Process, name: str) -> str:
    stdout, stderr = await process.communicate()
    if process.returncode != 0:
        said = b"".join(text[-3000:] for text in (stdout, stderr) if text).decode(errors="replace")
        raise Failure(f"`{name}` exited with {process.returncode}:\n{said}")
    return (stdout or b"").decode().strip()


async def run(
    *command: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> str:
    async with running(*command, env=env, cwd=cwd) as process:
        return await output_of(process, " ".join(map(str, command)))


async def docker(*arguments: str) -> str:
    return await run("docker", *arguments)


async def wait_for(
    what: str, probe: Callable[[], Awaitable[T | None]], timeout: float = 120, pause: float = 0.05
) -> T:
    """Returns the probe's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := await probe()):
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what} after {timeout:.0f} s")
        await asyncio.sleep(pause)
    return value


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
