"""Loopback servers for tests. `ChatServer` has /chat/completions only, and follows a script.

Its replies are never a model's result.
"""

import json
import math
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from model_arms.backends.openai import chat_plan, probe
from model_arms.generation.chat_template import REASON_FIRST

THOUGHT = "Let me look at the examples."
_PADDING = re.compile(r"( the){8}$")
_TOKEN = re.compile(r"\s*\S+|\s+")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.listing_count += 1
        self.send_json(*(self.server.ollama_tags if self.path.endswith("/api/tags") else self.server.models))

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.path, self.headers["Authorization"], body))
        if not self.path.partition("?")[0].endswith(server.endpoint):
            return self.send_json(404, "no such endpoint")
        reply = server.build_response(body) | server.served_by
        self.send_json(*(server.intercept(body, reply) or (200, reply)))

    def send_json(self, status, content, headers=()):
        self.close_connection = status is None or self.server.stopped
        if status is None:  # drop the connection
            return
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for header in (("Content-Length", len(data)), *headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class LoopbackServer(ThreadingHTTPServer):
    """`intercept(body, reply)` may edit a reply, or return (status, content) instead."""

    request_queue_size = 128
    endpoint = "/v1/completions"

    def __init__(self, **listing):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.listing_count, self.stopped = [], 0, False
        self.models = (200, {"data": [listing]})
        self.ollama_tags = (404, "")
        self.served_by = {}
        self.intercept = lambda body, reply: None
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        if not self.stopped:
            self.stopped = True
            self.shutdown()
            self.server_close()

    def __exit__(self, *exception):
        self.stop()


class ChatServer(LoopbackServer):
    """`respond(prompt, seed)` gives an answer's text, or each label's probability. It does not see probes.

    A word is a token. `thinking` is None, "on request" or "always", and `reasoning` is where the thought
    is returned: a field's name, "inline", "opened by the template" or "hidden". `continues` enables
    continuation of an assistant message. A prompt longer than `context` is silently truncated.
    """

    endpoint = "/v1/chat/completions"

    def __init__(
        self,
        respond,
        *,
        name="scripted",
        logprobs=True,
        thinking=None,
        think=lambda prompt, seed: THOUGHT,
        reasoning="reasoning_content",
        continues=False,
        context=math.inf,
        ignored_fields=(),
        owner="llamacpp",
    ):
        self.respond, self.think, self.thinking, self.reasoning = respond, think, thinking, reasoning
        self.logprobs, self.continues, self.context, self.ignored_fields = (
            logprobs,
            continues,
            context,
            ignored_fields,
        )
        super().__init__(id=name, owned_by=owner)

    @property
    def study_requests(self):
        """The bodies of the requests that were not probes."""
        return [
            body
            for *_, body in self.requests
            if "messages" in body and not _is_probe(_get_user_message(body))
        ]

    def build_response(self, body):
        body = {name: value for name, value in body.items() if name not in self.ignored_fields}
        message, seed = _get_user_message(body), body.get("seed", len(self.requests))
        prompt = message.partition(chat_plan.THOUGHT_HEADING)[0].removesuffix(chat_plan.LABEL_REQUEST)
        if _is_probe(message):
            thought, output = THOUGHT, self._answer_probe(body, seed)
        elif prompt.endswith(REASON_FIRST):
            thought, output = THOUGHT, self.think(prompt.removesuffix(REASON_FIRST), seed)
        else:
            thought, output = self.think(prompt, seed), self.respond(prompt, seed)
        requests_thought = body.get("chat_template_kwargs", {}).get("enable_thinking", True)
        uses_thinking = self.thinking == "always" or (self.thinking and requests_thought)

        budget = body.get("max_tokens", body.get("max_completion_tokens", 10**6))
        thought_tokens = _TOKEN.findall(thought) if uses_thinking else []
        tokens = _TOKEN.findall(max(output, key=output.get) if isinstance(output, dict) else output)
        total = len(thought_tokens) + len(tokens)
        thought_tokens = thought_tokens[:budget]
        closed, tokens = len(thought_tokens) < budget, tokens[: budget - len(thought_tokens)]
        choice = {
            "message": self._build_message("".join(thought_tokens), closed, "".join(tokens)),
            "finish_reason": "length" if total > budget else "stop",
        }
        if self.logprobs and body.get("logprobs") and tokens:
            weights = output if isinstance(output, dict) else {tokens[0]: 0.5, "...": 0.25}
            choice["logprobs"] = {"content": [build_sampled_token(tokens[0], weights, body["top_logprobs"])]}
        usage = {"prompt_tokens": self._count_prompt_tokens(body), "completion_tokens": min(total, budget)}
        if self.reasoning == "hidden":
            usage["completion_tokens_details"] = {"reasoning_tokens": len(thought_tokens)}
        return {"choices": [choice], "usage": usage}

    def _answer_probe(self, body, seed):
        if body["messages"][-1]["role"] == "assistant" and self.continues:
            return " five six"
        is_greedy = body.get("temperature") == 0 or body.get("top_k") == 1 or body.get("top_p", 1) < 0.01
        return "Hello" if is_greedy else f"Hello {seed}"

    def _build_message(self, thought, closed, answer):
        if not thought or self.reasoning == "hidden":
            return {"content": answer}
        if self.reasoning in ("inline", "opened by the template"):
            opener = "<think>" if self.reasoning == "inline" else ""
            return {"content": opener + thought + ("</think>\n\n" if closed else "") + answer}
        return {"content": answer or None, self.reasoning: thought}

    def _count_prompt_tokens(self, body):
        turns = [
            message for message in body["messages"] if not (self.continues and message["role"] == "assistant")
        ]
        words = sum(len(message["content"].split()) for message in body["messages"])
        return min(words + 4 * len(turns), self.context)


def override_choice(**changes):
    return lambda body, reply: reply["choices"][0].update(changes)


def reject_fields(*names):
    return lambda body, reply: (400, {"error": {"message": "no"}}) if body.keys() & names else None


def build_sampled_token(token, weights, count=20):
    """Weights that add up to more than 1 are scaled down."""
    total = max(1, sum(weights.values()))
    top_tokens = sorted(
        (candidate for candidate in weights if weights[candidate] > 0), key=weights.get, reverse=True
    )[:count]
    candidates = [
        {"token": candidate, "logprob": math.log(weights[candidate] / total)} for candidate in top_tokens
    ]
    return {"token": token, "top_logprobs": candidates}


def _get_user_message(body):
    return next(message["content"] for message in reversed(body["messages"]) if message["role"] == "user")


def _is_probe(message):
    return message in probe.PROBE_PROMPTS or _PADDING.search(message[-32:]) is not None
