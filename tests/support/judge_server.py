"""An OpenAI-compatible judge on loopback, which replies as a test says."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class JudgeServer(ThreadingHTTPServer):
    """`reply(text)` gives the judge's words, or a status with its body and headers."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reply, self.models = lambda text: "A", ["judge"]
        self.asked, self.bodies, self.keys, self.times = [], [], set(), []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A test may kill its client."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text, reply = body["messages"][-1]["content"], "A"
        self.server.keys.add(self.headers["Authorization"])
        if not text.startswith("Reply with the letter A"):
            self.server.asked.append(text)
            self.server.bodies.append(body)
            self.server.times.append(time.monotonic())
            reply = self.server.reply(text)
        if isinstance(reply, str):
            reply = 200, {"choices": [{"message": {"content": reply}, "finish_reason": "stop"}]}
        if reply:
            self.answer(*reply)

    def answer(self, status, body, headers=()):
        content = json.dumps(body).encode()
        self.send_response(status)
        for header in (("Content-Length", len(content)), *dict(headers).items()):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
