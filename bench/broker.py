"""Reading and writing ebb's streams directly."""

import base64
import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import zstandard
from nats.aio.client import Client

from .processes import Failure, wait_for

Json = dict[str, Any]

NO_MESSAGE = 10037


@dataclass(frozen=True)
class Stored:
    subject: str
    sequence: int
    time: float
    headers: dict[str, str]
    data: bytes

    @staticmethod
    def parse(message: Json) -> "Stored":
        # Python before 3.11 cannot read nanoseconds.
        seconds, _, fraction = message["time"].removesuffix("Z").partition(".")
        time = datetime.fromisoformat(f"{seconds}+00:00").timestamp() + float(f"0.{fraction}")
        lines = base64.b64decode(message.get("hdrs", "")).decode().splitlines()
        headers = dict(line.split(": ", 1) for line in lines if ": " in line)
        data = base64.b64decode(message.get("data", ""))
        return Stored(message["subject"], message["seq"], time, headers, data)

    @property
    def is_compressed(self) -> bool:
        return self.data.startswith(zstandard.FRAME_HEADER)

    def plain(self) -> bytes:
        if self.is_compressed:
            return zstandard.ZstdDecompressor().decompressobj().decompress(self.data)
        return self.data

    def json(self) -> Any:
        return json.loads(self.plain())


class Broker:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.jetstream = client.jetstream(timeout=120)

    async def request(self, verb: str, environment: str, body: Json) -> None:
        await self.jetstream.publish(f"ebb.request.{verb}.{environment}", json.dumps(body).encode())

    async def last(self, stream: str, subject: str) -> Stored | None:
        return await self._get(stream, {"last_by_subj": subject})

    async def wait_for(self, stream: str, subject: str) -> Stored:
        return await wait_for(subject, lambda: self.last(stream, subject))

    async def all(self, stream: str, subject: str) -> list[Stored]:
        messages, start = [], 1
        while message := await self._get(stream, {"next_by_subj": subject, "seq": start}):
            messages.append(message)
            start = message.sequence + 1
        return messages

    async def _get(self, stream: str, query: Json) -> Stored | None:
        api = f"$JS.API.STREAM.MSG.GET.{stream}"
        reply = json.loads((await self.client.request(api, json.dumps(query).encode(), 60)).data)
        if "error" not in reply:
            return Stored.parse(reply["message"])
        if reply["error"].get("err_code") == NO_MESSAGE:
            return None
        raise Failure(f"reading {stream}: {reply['error']}")
