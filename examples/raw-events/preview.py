#!/usr/bin/env python3
"""Brings an environment up or destroys it, with nothing but a NATS client."""

import argparse
import asyncio
import json
import logging
import os
import re
import ssl
import sys
import uuid
from typing import Any, NoReturn
from urllib.parse import unquote, urlsplit

import nats
from nats.aio.client import Client
from nats.aio.subscription import Subscription

Json = dict[str, Any]

# The same codes as the CLI's. Anything else is 1.
EXIT_CODES = {
    "succeeded": 0,
    "awaiting_approval": 3,
    "cancelled": 4,
    "superseded": 4,
    "stale": 4,
    "out_of_order": 4,
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # To ebb's callers, argparse's own code of 2 means "there are changes".
        self.exit(1, f"{self.format_usage()}error: {message}\n")


def environment_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,62}", text):
        raise argparse.ArgumentTypeError("use up to 63 lower-case letters, digits, - and _")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = Parser(description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    up = verbs.add_parser("up", help="bring an environment up from a git repository")
    destroy = verbs.add_parser("destroy", help="destroy an environment")
    for verb in (up, destroy):
        verb.add_argument("environment", metavar="ENV", type=environment_name)
        verb.add_argument("--timeout", metavar="SECONDS", type=float, default=3600)
    up.add_argument("git", metavar="GIT_URL")
    up.add_argument("ref", metavar="REF")
    up.add_argument("--path", help="the manifest's folder in the repository")
    return parser.parse_args()


async def warn(error: Exception) -> None:
    # A refused permission arrives here, while the call that caused it only times out.
    print(f"warning: {error}", file=sys.stderr)


async def connect(urls: str, authority: str | None) -> Client:
    servers = [url.strip() for url in urls.split(",")]
    first = urlsplit(servers[0])
    options: Json = {}
    if first.username and first.password:
        user = unquote(first.username)
        options.update(user=user, password=unquote(first.password), inbox_prefix=f"_INBOX.{user}")
    elif first.username:
        options.update(token=unquote(first.username))
    if authority:
        options.update(tls=ssl.create_default_context(cafile=authority))
    # A subscription misses what happens while it is away, so a lost connection must be an error.
    return await nats.connect(
        [re.sub(r"//.*@", "//", server) for server in servers],
        allow_reconnect=False,
        max_reconnect_attempts=1,
        error_cb=warn,
        **options,
    )


async def wait_for_report(events: Subscription, request: str) -> Json:
    run = None
    async for message in events.messages:
        event = json.loads(message.data)
        # Another client can have the broker's answer to it sent here.
        if "specversion" not in event:
            continue
        kind, data = event["type"].removeprefix("ebb."), event["data"]
        # A request can join a run that another began, whose events then carry the other's id.
        if data["request"] != request and (run is None or data["run"] != run):
            continue
        run = data["run"]
        details = (data[key] for key in ("stack", "step", "outcome", "reason") if key in data)
        print(kind, *details, file=sys.stderr)
        if kind in ("finished", "rejected"):
            # A request that could start no run has no report.
            refused = {"result": "refused", **data}
            return data.get("report") or refused
    raise ConnectionError("lost the connection; the run goes on")


async def send(arguments: argparse.Namespace, urls: str) -> Json:
    request: Json = {"id": str(uuid.uuid4())}
    if arguments.verb == "up":
        request["source"] = {"git": arguments.git, "ref": arguments.ref, "path": arguments.path}

    client = await connect(urls, os.environ.get("EBB_NATS_CA"))
    try:
        # Subscribe first, or a quick answer is missed.
        events = await client.subscribe(f"ebb.event.{arguments.environment}.*")
        # Unlike a plain publish, this returns only once the broker has stored the request.
        await client.jetstream().publish(
            f"ebb.request.{arguments.verb}.{arguments.environment}", json.dumps(request).encode()
        )
        return await asyncio.wait_for(wait_for_report(events, request["id"]), arguments.timeout)
    finally:
        await client.close()


def main() -> int:
    arguments = parse_arguments()
    urls = os.environ.get("EBB_NATS_URL") or sys.exit("error: EBB_NATS_URL is not set")
    # asyncio warns about the way in which nats-py closes every TLS connection.
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    try:
        report = asyncio.run(send(arguments, urls))
    except asyncio.TimeoutError:
        sys.exit("error: no answer in time; a request that was stored still takes effect")
    except (nats.errors.Error, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("detached; the run goes on")
    print(json.dumps(report, indent=2))
    return EXIT_CODES.get(report.get("refusal") or report["result"], 1)


if __name__ == "__main__":
    sys.exit(main())
