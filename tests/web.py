"""A web server for a folder, on loopback. It also answers as much of Alibaba's OSS as ossfs asks for."""

import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = 1 << 20

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        server.seen.append((self.command, self.path, self.headers))
        path, query = server.folder / unquote(url.path).lstrip("/"), parse_qs(url.query, keep_blank_values=True)
        with server.lock:
            server.waiting += 1
            server.most_waiting = max(server.most_waiting, server.waiting)
        time.sleep(server.delay(self))
        with server.lock:
            server.waiting -= 1
        if status := server.refuse(self):
            return self.answer(status, server.refusal, server.refusal_headers)
        if "prefix" in query:
            return self.answer(200, listing(path, query["prefix"][0]))
        if not path.is_file():
            return self.answer(404, b"<Error><Code>NoSuchKey</Code></Error>")
        data, span = path.read_bytes(), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        headers = {"ETag": f'"{path.stat().st_mtime_ns}"'} if server.etags else {}
        if server.conditions and self.headers.get("If-Match", headers.get("ETag")) != headers.get("ETag"):
            return self.answer(412, b"<Error><Code>PreconditionFailed</Code></Error>")
        if span and server.ranges and int(span[2]) < len(data):  # as OSS does, it ignores a range past the end
            headers["Content-Range"] = f"bytes {span[1]}-{span[2]}/{len(data)}"
            return self.answer(206, data[int(span[1]) : int(span[2]) + 1], headers)
        self.answer(200, data, headers)

    do_HEAD = do_GET

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body)
            self.wfile.write(body)


def listing(bucket, prefix):
    files = [(str(path.relative_to(bucket)), path.stat()) for path in sorted(bucket.rglob("*")) if path.is_file()]
    entries = "".join(
        f"<Contents><Key>{key}</Key><LastModified>2024-01-01T00:00:00.000Z</LastModified><ETag>{stat.st_mtime_ns}</ETag>"
        f"<Type>Normal</Type><Size>{stat.st_size}</Size><StorageClass>Standard</StorageClass></Contents>"
        for key, stat in files
        if key.startswith(prefix)
    )
    return f"<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>".encode()


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *arguments):
        pass


@contextmanager
def serving(folder):
    with Server(("127.0.0.1", 0), Handler) as server:
        vars(server).update(folder=folder, seen=[], sent=0, waiting=0, most_waiting=0, lock=threading.Lock())
        vars(server).update(ranges=True, etags=True, delay=lambda request: 0, refuse=lambda request: None)
        vars(server).update(conditions=True, refusal=b"<Error><Code>Refused</Code></Error>", refusal_headers={})
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
