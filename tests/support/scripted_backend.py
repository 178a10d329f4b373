"""A scripted fake model, run through the real Model, store and thinking logic.

It exercises the paths that need a capable or thinking model. Its replies are never a model's result.
"""

from array import array

from model_arms.generation.backend import Completion
from model_arms.generation.chat_template import REASON_FIRST
from model_arms.model import Model

END, CLOSE = 1, 2
SYSTEM, USER, ASSISTANT = "<|system|>", "<|user|>", "<|assistant|>"
THOUGHT = "Let me look at the examples.\n"


class ScriptedTokenizer:
    """Four bytes make a token, which is near a real tokenizer's rate and needs no vocabulary."""

    stop_ids = frozenset({END})

    def __init__(self, thinking_mode=False):
        self.thinking_mode = thinking_mode

    def render(self, message, thinking, system=None, history=()):
        head = "" if system is None else SYSTEM + system
        head += "".join(f"<|earlier {role}|>{content}" for role, content in history)
        tail = "<think>\n" if thinking else "<think>\n\n</think>\n\n"
        return head + USER + message + ASSISTANT + (tail if self.thinking_mode else "")

    def encode(self, text):
        tokens = array("I")
        for part in text.encode(errors="surrogatepass").split(b"</think>"):
            tokens.frombytes(part + bytes(-len(part) % 4))
            tokens.append(CLOSE)
        return tokens[:-1]

    def decode(self, tokens):
        data = array("I", tokens).tobytes().replace(b"\0", b"").replace(bytes([CLOSE]), b"</think>")
        return data.decode(errors="replace")

    def get_label_token_ids(self, label):
        return [tokens[0] for tokens in map(self.encode, (" " + label, label)) if len(tokens) == 1]


class ScriptedBackend:
    """`respond(prompt, seed)` gives an answer's text or each label's probability, and `think` a thought."""

    likelihood_margin = 0

    def __init__(self, tokenizer, respond, think=None, context=None):
        self.tokenizer, self.respond, self.context = tokenizer, respond, context
        self.think = think or (lambda prompt, seed: THOUGHT)

    def run(self, queue):
        while queue:
            request = queue.popleft()
            yield request, self.complete(request)

    def complete(self, request):
        encode = self.tokenizer.encode
        if request.continuation:
            return self.score_continuation(request)
        message, _, turn = self.tokenizer.decode(request.tokens).partition(USER)[2].rpartition(ASSISTANT)
        prompt = message.removesuffix(REASON_FIRST)
        if request.label_ids:
            probabilities = self.respond(prompt, request.seed)
            ids = {label: self.tokenizer.get_label_token_ids(label)[0] for label in probabilities}
            return Completion(probabilities={ids[label]: float(p) for label, p in probabilities.items()})
        if CLOSE in request.stop_ids:
            tokens = [*encode(self.think(prompt, request.seed)), CLOSE]
        elif prompt != message and not turn.endswith("Final answer:\n"):
            tokens = [*encode(self.think(prompt, request.seed)), END]
        else:
            tokens = [*encode(self.respond(prompt, request.seed)), END]
        return Completion(tokens[: request.max_tokens])

    def score_continuation(self, request):
        """Each token has log-probability -1 if the scripted answer has the continuation's words, else -5."""
        answer = self.respond(self.tokenizer.decode(request.tokens).rpartition("\n\n")[2], request.seed)
        is_in_answer = set(self.tokenizer.decode(request.continuation).split()) <= set(
            answer.strip(".").split()
        )
        return Completion(logprobs=[-1.0 if is_in_answer else -5.0] * len(request.continuation))

    def require_readouts(self):
        pass

    def require_likelihoods(self):
        pass

    def close(self):
        pass


def scripted_model(store, respond, thinking_mode=False, *, think=None, context=None, name="scripted"):
    """Scripts that share a store share their replies too, unless their names differ."""
    tokenizer = ScriptedTokenizer(thinking_mode)
    return Model(
        store,
        tokenizer,
        lambda: ScriptedBackend(tokenizer, respond, think, context),
        identity={"script": name},
        provenance={"model": name, "revision": None, "backend": "scripted", "device": None, "versions": {}},
    )
