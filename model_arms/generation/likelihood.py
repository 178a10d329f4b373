"""The token-level requests of a likelihood question. Tokenisation follows lm-evaluation-harness.

Whitespace at the end of a prompt moves to the continuations. A continuation that would merge into the
prompt's last token is tokenized separately, where the harness leaves that part unscored. A whole text is
predicted from one start token, which equals the harness's `add_bos_token=False`.
"""

import time
from array import array
from collections.abc import Sequence

from depthwall.seeds import digest
from model_arms.errors import ModelError
from model_arms.generation.backend import Completion, Request
from model_arms.generation.chat_template import ChatTemplate
from model_arms.questions import Likelihood, LikelihoodTarget, Question, Reply, TokenBound


class LikelihoodPlan:
    def __init__(
        self, question: Question, target: LikelihoodTarget, template: ChatTemplate, identity: str
    ) -> None:
        self.question, self._target, self._template = question, target, template
        self.prompt_text = (
            template.render_prompt(question, uses_thinking=False) if target.chat else question.prompt
        )
        # Nothing is sampled, so the seed is not in the key.
        self.key = digest("likelihood", identity, self.prompt_text, question.transcript, target.chat)[:32]

    def get_follow_up(self, reply: Reply) -> None:
        return None

    def estimate_max_tokens(self) -> TokenBound:
        return _count_tokens(self.build_requests(margin=0))

    def build_requests(self, margin: int) -> list[Request]:
        """Return one request per continuation, or per window of a text that is scored whole.

        Args:
            margin: The backend's `likelihood_margin`.
        """
        if not self._target.continuations:
            return self._build_window_requests(margin)
        # Trailing whitespace belongs to the continuation's first token.
        context = self._encode_context(self.prompt_text.rstrip())
        requests = []
        for text in self._target.continuations:
            tokens = self._encode_continuation(context, text)
            if not context or not tokens:
                raise ModelError(
                    f"The prompt ending {self.prompt_text[-40:]!r} has {len(context)} tokens, and its "
                    f"continuation {text!r:.60} adds {len(tokens)}; expected at least 1 of each"
                )
            requests.append(Request(context, continuation=tokens))
        return requests

    def build_reply(self, requests: Sequence[Request], completions: Sequence[Completion]) -> Reply:
        token_logprobs = [completion.logprobs for completion in completions]
        texts = self._target.continuations
        if not texts:
            texts, token_logprobs = ("",), [[logprob for window in token_logprobs for logprob in window]]
        return Reply(
            id=self.key,
            prompt=self.question.transcript,
            thought="",
            answer="",
            ended="likelihood",
            forced=False,
            thinking_tokens=0,
            sampled_tokens=0,
            prefill_tokens=_count_tokens(requests).prefill,
            labels={},
            created=time.time(),
            likelihoods=tuple(
                Likelihood(text, sum(logprobs), len(logprobs))
                for text, logprobs in zip(texts, token_logprobs, strict=True)
            ),
        )

    def _encode_context(self, text: str) -> array[int]:
        tokenizer = self._template.tokenizer
        tokens = array("I", tokenizer.encode(text))
        if getattr(tokenizer, "adds_start_id", False) and tokens[:1] != (start := self._get_start_tokens()):
            return start + tokens
        return tokens

    def _encode_continuation(self, context: array[int], text: str) -> Sequence[int]:
        tokenizer, all_tokens = self._template.tokenizer, self._encode_context(self.prompt_text + text)
        tokens = all_tokens[len(context) :]
        if all_tokens[: len(context)] == context or tokenizer.decode(tokens).strip() == text.strip():
            return tokens
        # Part of the text has merged into the prompt's last token, and would not be scored.
        return tokenizer.encode(self.prompt_text[len(self.prompt_text.rstrip()) :] + text)

    def _build_window_requests(self, margin: int) -> list[Request]:
        """Predict each token once. The last window is filled with earlier tokens, as context."""
        tokens = self._get_start_tokens() + array("I", self._template.tokenizer.encode(self.prompt_text))
        context_length = getattr(self._template.tokenizer, "context", None)
        window_size = context_length - margin if context_length else len(tokens)
        requests = []
        for start in range(1, len(tokens), window_size):
            stop = min(start + window_size, len(tokens))
            context = tokens[max(stop - window_size - 1, 0) : start]
            requests.append(Request(context, continuation=tokens[start:stop]))
        if not requests:
            raise ModelError(f"The text {self.prompt_text!r:.60} has 0 tokens; expected at least 1")
        return requests

    def _get_start_tokens(self) -> array[int]:
        start_id = getattr(self._template.tokenizer, "start_id", None)
        return array("I", [min(self._template.tokenizer.stop_ids) if start_id is None else start_id])


def _count_tokens(requests: Sequence[Request]) -> TokenBound:
    return TokenBound(sum(len(request.tokens) + len(request.continuation) for request in requests), 0)
