"""A scripted `vllm serve` on loopback, for faults that a real server cannot produce on demand."""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, content, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

    def do_GET(self):
        server, given = self.server, self.headers.get("Authorization")
        if server.key and given != f"Bearer {server.key}":
            self.reply(401, {"error": f"{given} is wrong"})
        elif self.path == "/v1/models":
            self.reply(200, {"data": [server.card]})
        else:
            self.reply(404, {})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.bodies.append(body)
        fault = server.faults.popleft() if server.faults else None
        fault = fault() if callable(fault) else fault
        if isinstance(fault, int):
            self.reply(fault, {"error": f"no, {self.headers.get('Authorization')}"})
            return
        whole = server.script(body["prompt"])
        tokens = whole[: min(body["max_tokens"], server.output_limit)]
        self.reply(200, "", "text/event-stream")
        if fault == "refusal in the stream":
            self.wfile.write(b'data: {"error": {"message": "min_p is refused", "code": 400}}\n\n')
            return
        for count, token in enumerate(tokens, 1):
            if fault == "drop" and count == 6:
                return
            ending = None if count < len(tokens) else "stop" if tokens == whole else "length"
            choice = {"text": "", "token_ids": [token], "finish_reason": ending}
            if fault == "no ids":
                choice |= {"text": "word", "token_ids": None}
            self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())


class FakeServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script, path):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = script
        self.card = {"id": "served", "root": path, "max_model_len": 4096}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key, self.output_limit = None, 10**6
        self.faults, self.bodies = deque(), []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()
