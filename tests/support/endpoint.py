"""A scripted OpenAI-compatible endpoint on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, finish_reason="stop", usage=(3000, 50), **message):
    body = {"choices": [{"message": {"content": content, **message}, "finish_reason": finish_reason}]}
    if usage:
        body["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return 200, body, {}


def failure(status, message, **headers):
    return status, {"error": {"message": message}}, {name.replace("_", "-"): text for name, text in headers.items()}


class Endpoint(ThreadingHTTPServer):
    """Gives its script's answers in order, then the last for good. An answer may be a function of the request."""

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.headers = list(script), [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def prompts(self):
        return ["\n".join(message["content"] for message in request["messages"]) for request in self.requests]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request := json.loads(body) if self.path.endswith("completions") else self.path)
        self.server.headers.append(self.headers)
        answer = self.server.script.pop(0) if self.server.script[1:] else self.server.script[0]
        status, body, headers = answer(request) if callable(answer) else answer
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, text in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(text))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PATCH = do_POST

    def log_message(self, *_):
        pass
