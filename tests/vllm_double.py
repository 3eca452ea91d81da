"""A stand-in for vLLM's HTTP server, with its request fields and reply format, on a tiny model."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch

from entro_graph import load_model
from tests.helpers import create_tiny_model, get_tokenizer

# What a model's generation config could put in place of a missing parameter.
HOSTILE_DEFAULTS = {"temperature": 9.0, "top_k": 1, "top_p": 0.01, "min_p": 0.9, "repetition_penalty": 5.0}


class VllmDouble(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.directory, self.model, self.lock = directory, create_tiny_model(), threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.logprobs_mode, self.rank_count, self.api_key, self.logit_offset = "raw_logits", 1, None, 0
        self.faults, self.requests = [], []

    def load_model(self, **options):
        return load_model(self.directory, base_url=self.url, **options)

    def handle_error(self, request, client_address):
        pass  # a cancelled client closes its connection

    @torch.inference_mode()
    def complete(self, body):
        body = HOSTILE_DEFAULTS | body
        assert (body["min_p"], body["repetition_penalty"], body["return_tokens_as_token_ids"]) == (0, 1, True)
        assert body["logprobs"] <= 20
        assert len(body["prompt"]) + body["max_tokens"] <= 2048
        generator, token_ids, scores, top_scores = torch.Generator().manual_seed(body["seed"]), [], [], []
        cache, inputs = None, body["prompt"]
        while len(token_ids) < body["max_tokens"] and not {*token_ids} & {*body["stop_token_ids"]}:
            output = self.model(torch.tensor([inputs]), cache=cache)
            raw = output.logits[0, -1] + self.logit_offset
            processed = _process_logits(raw.clone(), body)
            token_id = int(torch.multinomial(processed.softmax(-1), 1, generator=generator))
            values = raw if self.logprobs_mode.startswith("raw") else processed
            values = (values if self.logprobs_mode.endswith("logits") else values.log_softmax(-1)).clamp(min=-9999)
            listed_ids = [token_id, *values.topk(body["logprobs"]).indices.tolist()]
            top_scores.append({f"token_id:{other}": float(values[other]) for other in listed_ids})
            scores.append(float(values[token_id]))
            token_ids.append(token_id)
            cache, inputs = output.cache, [token_id]
        names = [f"token_id:{token_id}" for token_id in token_ids]
        return {
            "text": get_tokenizer().decode(token_ids, skip_special_tokens=True),
            "logprobs": {"tokens": names, "token_logprobs": scores, "top_logprobs": top_scores},
            "finish_reason": "stop" if token_ids[-1] in body["stop_token_ids"] else "length",
        }


def _process_logits(logits, body):
    for token_id, bias in body.get("logit_bias", {}).items():
        logits[int(token_id)] += bias
    logits /= body["temperature"] or 1
    if top_k := body["top_k"] if body["temperature"] else 1:
        logits[logits < logits.topk(top_k).values[-1]] = -torch.inf
    return logits


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/metrics":
            labels = (f'engine="{rank}",model_name="tiny"' for rank in range(self.server.rank_count))
            self.send_reply(200, "".join(f"vllm:num_requests_running{{{label}}} 0.0\n" for label in labels))
        elif self.path != "/v1/models":
            self.send_reply(404, {"detail": "Not Found"})
        elif self.check_key():
            self.send_reply(200, {"data": [{"id": "tiny", "max_model_len": 2048}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.requests.append((self.headers, body))
            fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "timeout":
            time.sleep(3)
        elif fault == "drop":  # the reply ends before its stated length
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{")
        elif fault:
            self.send_reply(fault, {"error": {"message": f"failed for {self.headers['Authorization']}"}})
        elif self.check_key():
            with self.server.lock:
                choice = self.server.complete(body)
            self.send_reply(200, {"choices": [choice]})

    def check_key(self):
        if is_wrong := self.server.api_key and self.headers["Authorization"] != f"Bearer {self.server.api_key}":
            self.send_reply(401, {"error": f"Unauthorized: {self.headers['Authorization']}"})
        return not is_wrong

    def send_reply(self, status, content):
        is_text = isinstance(content, str)
        data = (content if is_text else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if is_text else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
