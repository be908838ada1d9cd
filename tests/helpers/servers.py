"""Real servers on loopback, for tests and for benchmarks/durability.py."""

import email
import email.policy
import json
import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests
from aiosmtpd.controller import Controller

TIMEOUT_SECONDS = 180  # after this, a test assumes a hang


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was not met within {TIMEOUT_SECONDS} s."
        time.sleep(0.05)
    return result


def get_free_port():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


@contextmanager
def run_server(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class WebhookServer(ThreadingHTTPServer):
    """`get_status` maps a body to a status code; `received` has the accepted bodies."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/s3cr3t-token"
        self.get_status = lambda body: 200
        self.received = []
        self.keys = []
        self.response_headers = {}
        self.request_count = 0


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.request_count += 1
        if (status := self.server.get_status(body)) == 200:
            self.server.keys.append(self.headers["Idempotency-Key"])
            self.server.received.append(body)
        self.send_response(status)
        self.send_header("Content-Length", "2")
        self.send_header("Location", "/elsewhere")
        for name, value in self.server.response_headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


class FaultProxy(ThreadingHTTPServer):
    """Forwards to `upstream` unless `intercept(request)` returns a status code and a JSON body."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.upstream = upstream
        self.uri = f"http://127.0.0.1:{self.server_port}"
        self.intercept = lambda request: None


class _ProxyHandler(BaseHTTPRequestHandler):
    def forward_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if injected_response := self.server.intercept(self):
            status, payload = injected_response
            content = json.dumps(payload).encode()
        else:
            url = self.server.upstream + self.path
            response = requests.request(
                self.command, url, data=body, headers=dict(self.headers), timeout=TIMEOUT_SECONDS
            )
            status, content = response.status_code, response.content
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = forward_request

    def log_message(self, *_):
        pass


class TcpProxy(socketserver.ThreadingTCPServer):
    """Forwards to `uri`. `mode` is "up", "down" (disconnects) or "hang" (never responds)."""

    def __init__(self, uri):
        super().__init__(("127.0.0.1", 0), _TcpProxyHandler)
        self.upstream_address = ("127.0.0.1", int(uri.rpartition(":")[2]))
        self.uri = f"http://127.0.0.1:{self.server_address[1]}"
        self.mode = "up"


class _TcpProxyHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.upstream_address) as upstream:
            while ready := select.select([self.request, upstream], [], [], TIMEOUT_SECONDS)[0]:
                if not (data := ready[0].recv(1 << 16)) or self.server.mode == "down":
                    return
                if self.server.mode == "up":
                    (upstream if ready[0] is self.request else self.request).sendall(data)


@contextmanager
def run_smtp_server(rejected_addresses=()):
    """Yield the port and the list of messages received."""
    messages = []

    class MessageHandler:
        async def handle_RCPT(self, server, session, envelope, address, options):
            if address in rejected_addresses:
                return "550 No such user"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            messages[-1].recipients = envelope.rcpt_tos
            return "250 OK"

    controller = Controller(
        MessageHandler(), hostname="127.0.0.1", port=get_free_port(), ready_timeout=TIMEOUT_SECONDS
    )
    controller.start()
    try:
        yield controller.port, messages
    finally:
        controller.stop()


@contextmanager
def run_mlflow_server(directory, store, *options):
    port = get_free_port()
    environment = os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "PATH": str(directory),  # with `docker` on PATH, the server removes containers
    }
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", store]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", *options]
    with (directory / "server.log").open("w") as output:
        server = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=output, stderr=output, process_group=0
        )
    uri = f"http://127.0.0.1:{port}"

    def is_healthy():
        assert server.poll() is None, (directory / "server.log").read_text()
        with suppress(requests.RequestException):
            return requests.get(f"{uri}/health", timeout=5).ok

    try:
        wait_until(is_healthy)
        yield uri
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def find_postgres_programs():
    candidates = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [
        shutil.which("initdb")
    ]
    return candidates[-1] and Path(candidates[-1]).parent


@contextmanager
def run_postgres_server(*databases):
    """Yield a base URL, to which a database name is appended."""
    programs = find_postgres_programs()
    port = get_free_port()
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as directory:  # other users cannot access tmp_path
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [programs / program, *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, capture_output=True)

        run_program("initdb", "-D", "data", "-U", "lab", "-A", "trust", "-E", "UTF8", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k '' -F"
        run_program("pg_ctl", "start", "-D", "data", "-w", "-l", "log", "-o", options)
        try:
            for name in databases:
                run_program("createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "lab", name)
            yield f"postgresql+psycopg2://lab@127.0.0.1:{port}/"
        finally:
            run_program("pg_ctl", "stop", "-D", "data", "-m", "immediate")
