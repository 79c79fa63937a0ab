"""A loopback server that speaks the streaming protocols of OpenAI and Anthropic."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """It plays `script`, one reply for each request, and then answers with `pieces`.

    A reply is a list of pieces of text and of calls, each a name and its arguments. `fault` is an HTTP status, a status
    and a message, a key of ENDINGS, or one of: early, broken, garbage, stall, no-tools, new-cap.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.pieces = ["It has 109", " M parameters.\n", "That is all."]
        self.script = []
        self.fault = None
        self.models = None  # what it lists, if it lists any
        self.requests = []
        self.release = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    @property
    def bodies(self):
        return [body for _, _, body in self.requests]

    def close(self):
        self.release.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client that cancels is no error."""


# As OpenAI and as Anthropic name them.
ENDINGS = {
    "length": ("length", "max_tokens"),
    "filter": ("content_filter", "refusal"),
    "calls": ("tool_calls", "tool_use"),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def begin(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Retry-After-Ms", "1")
        self.send_header("Connection", "close")
        self.end_headers()

    def whole(self, status, body):
        self.begin(status, "application/json")
        self.chunk(json.dumps(body))
        self.chunk("")

    def do_GET(self):
        models = self.server.models
        self.whole(404 if models is None else 200, {"data": [{"id": name} for name in models or []]})

    def refusal(self, body):
        fault = self.server.fault
        if fault == "no-tools" and "tools" in body:
            return 400, "registry/tiny:latest does not support tools"
        if fault == "new-cap" and "max_tokens" in body:
            return 400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        if isinstance(fault, int):
            return fault, f"no, {self.headers.get('x-api-key') or self.headers['Authorization']}"
        return fault if isinstance(fault, tuple) else None

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.path, self.headers, body))
        if refusal := self.refusal(body):
            self.whole(refusal[0], {"error": {"type": "error", "message": refusal[1]}})
            return
        self.begin(200, "text/event-stream")
        self.model = body["model"]
        self.is_anthropic = self.path.endswith("/messages")
        self.stream(server.script.pop(0) if server.script else server.pieces)
        if server.fault != "broken":
            self.chunk("")

    def chunk(self, text):
        self.wfile.write(f"{len(text.encode()):x}\r\n{text}\r\n".encode())

    def event(self, **data):
        self.chunk((f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n")

    def delta(self, ending=None, **delta):
        self.event(model=self.model, choices=[{"index": 0, "delta": delta, "finish_reason": ending}])

    def stream(self, reply):
        fault = self.server.fault
        if self.is_anthropic:
            self.event(type="message_start", message={"model": self.model})
        for position, piece in enumerate(piece for piece in reply if isinstance(piece, str)):
            if position == 2 and fault == "stall":
                self.server.release.wait(120)
            if self.is_anthropic:
                self.event(type="content_block_delta", index=0, delta={"type": "text_delta", "text": piece})
            else:
                self.delta(content=piece)
        calls = [piece for piece in reply if isinstance(piece, tuple)]
        self.stream_calls(calls)
        endings = ENDINGS.get(fault) or (ENDINGS["calls"] if calls else ("stop", "end_turn"))
        if fault == "garbage":
            self.chunk("event: message_delta\ndata: {oops\n\n")
        elif fault in ("early", "broken"):
            return
        elif self.is_anthropic:
            self.event(type="message_delta", delta={"stop_reason": endings[1]})
        else:
            self.delta(endings[0])

    def stream_calls(self, calls):
        """Every call starts, and then their arguments arrive interleaved, five characters at a time."""
        if calls and self.is_anthropic:
            self.event(type="content_block_start", index=99, content_block={"type": "thinking", "thinking": ""})
            self.event(type="content_block_delta", index=99, delta={"type": "thinking_delta", "thinking": "Hm."})
            self.event(type="content_block_delta", index=99, delta={"type": "signature_delta", "signature": "sig"})
        for index, (name, _) in enumerate(calls, 1):
            identifier = f"call_{len(self.server.requests)}_{index}"
            if self.is_anthropic:
                block = {"type": "tool_use", "id": identifier, "name": name, "input": {}}
                self.event(type="content_block_start", index=index, content_block=block)
            else:
                self.delta(tool_calls=[{"index": index - 1, "id": identifier, "function": {"name": name}}])
        written = [each if isinstance(each, str) else json.dumps(each) for _, each in calls]
        for start in range(0, max(map(len, written), default=0), 5):
            for index, piece in enumerate((each[start : start + 5] for each in written), 1):
                if self.is_anthropic:
                    delta = {"type": "input_json_delta", "partial_json": piece}
                    self.event(type="content_block_delta", index=index, delta=delta)
                else:
                    self.delta(tool_calls=[{"index": index - 1, "function": {"arguments": piece}}])
