"""A loopback server that speaks the streaming protocols of OpenAI and Anthropic."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """`fault` is an HTTP status, or one of: length, early, broken, garbage, stall."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.pieces, self.fault, self.requests = ["It has 109", " M parameters.\n", "That is all."], None, []
        self.release = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.release.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client that cancels is no error."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server = self.server
        server.requests.append(
            (self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        )
        failing = isinstance(server.fault, int)
        self.send_response(server.fault if failing else 200)
        self.send_header("Content-Type", "application/json" if failing else "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        if failing:
            key = self.headers.get("x-api-key") or self.headers["Authorization"]
            self.chunk(json.dumps({"error": {"type": "error", "message": f"no, {key}"}}))
        else:
            self.stream(self.path.endswith("/messages"))
        self.close_connection = True
        if server.fault != "broken":
            self.chunk("")

    def chunk(self, text):
        self.wfile.write(f"{len(text.encode()):x}\r\n{text}\r\n".encode())

    def event(self, **data):
        self.chunk((f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n")

    def stream(self, anthropic):
        fault = self.server.fault
        for position, piece in enumerate(self.server.pieces):
            if position == 2 and fault == "stall":
                self.server.release.wait(120)
            if anthropic:
                self.event(type="content_block_delta", index=0, delta={"type": "text_delta", "text": piece})
            else:
                self.event(choices=[{"index": 0, "delta": {"content": piece}}])
        if fault == "garbage":
            self.chunk("event: message_delta\ndata: {oops\n\n")
        elif fault in ("early", "broken"):
            return
        elif anthropic:
            self.event(type="message_delta", delta={"stop_reason": "max_tokens" if fault == "length" else "end_turn"})
        else:
            self.event(choices=[{"index": 0, "delta": {}, "finish_reason": "length" if fault == "length" else "stop"}])
