"""An HTTP server on 127.0.0.1 for a folder, which can be slow, lack ranges and fail.

It ignores signatures, so it also stands for an S3 endpoint whose buckets are the subfolders.
"""

import contextlib
import re
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

FAULTS = "cut", "stall", "stall in the body", "reset", 429, 503


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes = b""


class Server(ThreadingHTTPServer):
    request_queue_size = 256
    daemon_threads = False  # So that closing waits for them.

    def __init__(self, folder, ranges=True, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.ranges, self.delay = Path(folder), ranges, delay
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda number, path, start: None  # One of FAULTS, a status or an Answer.
        self.hold = lambda path, headers: None  # May block, and so keep a request unanswered.
        self.lengths = True  # Whether a range comes with the length of the whole.
        self.versions = True  # Whether a file comes with an ETag.
        self.requests = []  # Each is a path with its query, the headers, and the fault.
        self.sent = 0  # Bytes of files.
        self.lock, self.closing, self.sockets = threading.Lock(), threading.Event(), []
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        for connection in self.sockets:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def process_request(self, request, address):
        self.sockets.append(request)
        super().process_request(request, address)

    def handle_error(self, request, address):
        """Clients hang up when they have what they want."""

    def reset(self):
        self.requests, self.sent = [], 0


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        file = server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        asked = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start = int(asked[1]) if asked else 0
        with server.lock:
            fault = server.fault(len(server.requests), self.path, start)
            server.requests.append((self.path, self.headers, fault))
        server.hold(self.path, self.headers)
        server.closing.wait(None if fault == "stall" else server.delay)
        self.close_connection = isinstance(fault, str)
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
        elif isinstance(fault, Answer):
            self._begin(fault.status, len(fault.body), fault.headers)
            self.wfile.write(fault.body)
        elif isinstance(fault, int) or not file.is_file():
            self._begin(fault if isinstance(fault, int) else 404, 0)
        else:
            self._send(file, asked, start, fault)

    def _send(self, file, asked, start, fault):
        status = file.stat()
        size = status.st_size
        headers = {"ETag": f'"{status.st_mtime_ns}"'} if self.server.versions else {}
        end = min(int(asked[2]) + 1, size) if asked and asked[2] else size
        if asked and start >= size:
            return self._begin(416, 0, {"Content-Range": f"bytes */{size}"})
        if asked:
            headers["Content-Range"] = (
                f"bytes {start}-{end - 1}/{size if self.server.lengths else '*'}"
            )
        self._begin(206 if asked else 200, end - start, headers)
        length = (end - start) // 2 if fault else end - start
        with self.server.lock:
            self.server.sent += length
        with file.open("rb") as source:
            if length:
                self.connection.sendfile(source, start, length)
        if fault == "stall in the body":
            self.server.closing.wait()

    def _begin(self, status, length, headers=()):
        self.send_response_only(status)
        for name, value in {"Content-Length": length, **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def closed_port():
    """The URL of a port on which nothing listens."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}"
