import json
import os
import random
import ssl
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer


class Agent(BaseHTTPRequestHandler):
    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        if payload.get("stream"):
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            last = b"event: error\ndata: no" if payload.get("fail") else b'data: {"n": 2}'
            self.wfile.write(b'data: {"n": 1}\n\n' + last + b"\n\n")
            assert not payload.get("fail"), "no such order"
            return
        self.end_headers()
        reply = {
            "drawn": [random.random(), str(uuid.uuid4()), ssl.RAND_bytes(8).hex()],
            "now": time.time(),
            "mode": os.environ["MODE"],
            "token": os.environ["SOUK_RUN_TOKEN"],
            "run": self.headers["Souk-Run-Id"],
        }
        self.wfile.write(json.dumps(reply).encode())


HTTPServer(("", 8080), Agent).serve_forever()
