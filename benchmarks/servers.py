"""A real S3 server on loopback, and a proxy for it that counts, delays and breaks requests. Tests use them too."""

import asyncio
import json
import random
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import s3fs

WEED = shutil.which("weed") or shutil.which("weed", path=Path(sys.prefix, "tools", "bin"))
KEY, SECRET = "dummy-key", "dummy/Secret+123"
BUCKET = "corpus"


def s3_options(port: int) -> dict[str, Any]:
    return {
        "key": KEY,
        "secret": SECRET,
        "endpoint_url": f"http://127.0.0.1:{port}",
        "client_kwargs": {"region_name": "us-east-1"},
    }


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def seaweed(folder: Path) -> Iterator[tuple[int, s3fs.S3FileSystem]]:
    """SeaweedFS with an empty bucket: its port, and a filesystem for it."""
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    command = [str(WEED), "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json", "-master.telemetry=false"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-master.peers=none", "-volume.max=64"]
    command += ["-master.volumeSizeLimitMB=1000", *(f"-{name}={port}" for name, port in zip(names, ports, strict=True))]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            store, deadline = (
                s3fs.S3FileSystem(**s3_options(ports[0]), skip_instance_cache=True),
                time.monotonic() + 120,
            )
            while True:
                with suppress(Exception):
                    socket.create_connection(("127.0.0.1", ports[0])).close()
                    store.mkdirs(BUCKET, exist_ok=True)
                    store.pipe(f"{BUCKET}/ready", b"ready" * 1000)
                    break
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"SeaweedFS did not start:\n{(folder / 'log').read_text()[-2000:]}")
                time.sleep(0.2)
            yield ports[0], store
        finally:
            server.kill()


class Proxy:
    """For GET and HEAD. A `faulty` share of requests is refused, dropped or cut short, in equal parts.

    While it is `away`, all are dropped. The next `stalls` requests are never answered.
    """

    def __init__(self, upstream: int) -> None:
        self.delay = self.faulty = 0.0
        self.away = False
        self.stalls = 0
        self.requests = self.faults = self.bytes = 0
        self._upstream, self._random, self._loop = upstream, random.Random(0), asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._server.close)

    async def _serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        answers, server = await asyncio.open_connection("127.0.0.1", self._upstream, limit=1 << 20)
        cut = asyncio.Event()
        relay = asyncio.create_task(self._relay(answers, client, cut))
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while request := await requests.readuntil(b"\r\n\r\n"):
                self.requests += 1
                await asyncio.sleep(self.delay)
                if self.away:
                    break
                if self.stalls:
                    self.stalls -= 1
                    continue
                fault = self._random.choice(["refuse", "drop", "cut"]) if self._random.random() < self.faulty else None
                self.faults += fault is not None
                if fault == "refuse":
                    client.write(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n")
                elif fault == "drop":
                    break
                else:
                    if fault == "cut":
                        cut.set()
                    server.write(request)
        relay.cancel()
        client.close()
        server.close()

    async def _relay(self, answers: asyncio.StreamReader, client: asyncio.StreamWriter, cut: asyncio.Event) -> None:
        with suppress(ConnectionError):
            while data := await answers.read(1 << 20):
                self.bytes += len(data)
                client.write(data[: len(data) * 3 // 4] if cut.is_set() else data)
                await client.drain()
                if cut.is_set():
                    break
        client.close()
