"""A worker and its HTTP server inside the test's process, on the in-process transport."""

import json
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from connectors.memory import MemoryTransport
from filter.daemon import Daemon
from filter.state import open_state
from filter.web.server import serving
from tests.broker import free_port
from tests.support import small, traffic, wait_for


class Live:
    def __init__(self, daemon, transport, port):
        self.daemon, self.transport, self.address = daemon, transport, f"127.0.0.1:{port}"

    def ask(self, path, body=None, **headers):
        """The status and the answer."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        request = urllib.request.Request(f"http://{self.address}{path}", data, headers)
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def topic(self, name):
        return [json.loads(record.value) for record in self.transport.topics[f"filter.{name}"]]

    def wait_until(self, stream, **least):
        def reached():
            return all(self.daemon.status()["streams"][stream][k] >= n for k, n in least.items())

        wait_for(reached)

    def teach(self, kind, stream, count):
        events = traffic(kind, count)
        for start in range(0, count, 200):
            self.ask("/v1/score", events[start : start + 200])
            self.ask("/v1/labels", events[start : start + 200])
            self.wait_until(stream, labels=min(start + 200, count))


@contextmanager
def live(loop=True, **settings):
    transport, port = MemoryTransport(), free_port()
    with open_state(Path("state"), small(**settings)) as state:
        daemon = Daemon(state, transport)
        thread = threading.Thread(target=daemon.run if loop else daemon.join)
        with serving(daemon, f"127.0.0.1:{port}"):
            thread.start()
            try:
                wait_for(lambda: daemon.ready)
                yield Live(daemon, transport, port)
            finally:
                daemon.stopping.set()
                thread.join()
