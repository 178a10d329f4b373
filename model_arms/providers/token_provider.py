"""The provider for backends that continue or score token ids."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

from model_arms.errors import ContextLengthError, ModelError, Unavailable
from model_arms.generation.backend import Backend, Completion, LikelihoodBackend, Request
from model_arms.generation.chat_template import ChatTemplate, Tokenizer
from model_arms.generation.likelihood import LikelihoodPlan
from model_arms.generation.plan import GenerationPlan, Thought
from model_arms.providers.provider import Provider
from model_arms.questions import Capability, Question, Reply
from model_arms.store import BatchWriter, Store

type TokenPlan = GenerationPlan | LikelihoodPlan


class TokenProvider(Provider[TokenPlan]):
    capabilities = frozenset({"generation", "readout", "likelihood"})

    def __init__(
        self,
        store: Store,
        tokenizer: Tokenizer,
        load_backend: Callable[[], Backend],
        identity: Mapping[str, Any],
        provenance: Mapping[str, Any],
    ) -> None:
        self._store, self._load_backend = store, load_backend
        self._template = ChatTemplate(tokenizer)
        self.identity = json.dumps(identity, sort_keys=True)
        self._provenance = {"unhonoured": [], **provenance}
        self._used_capabilities: set[Capability] = set()
        self._backend: Backend | None = None
        self.fits_in_free_memory: Callable[[], bool] = lambda: False

    def create_plan(self, question: Question) -> TokenPlan:
        if question.likelihood:
            return LikelihoodPlan(question, question.likelihood, self._template, self.identity)
        return GenerationPlan(question, self._template, self.identity)

    def ensure_loaded(self, capability: Capability = "generation") -> None:
        backend = self._get_backend()
        if capability == "readout":
            backend.require_readouts()
        elif capability == "likelihood":
            self._get_likelihood_backend().require_likelihoods()

    def generate_replies(
        self, plans: Sequence[TokenPlan], on_token: Callable[[], object]
    ) -> Generator[Reply]:
        # Prefix caches need prompts with a common prefix to be adjacent.
        plans = sorted(plans, key=lambda plan: plan.prompt_text)
        if likelihood_plans := [plan for plan in plans if isinstance(plan, LikelihoodPlan)]:
            yield from self._score_likelihoods(likelihood_plans)
        if generation_plans := [plan for plan in plans if isinstance(plan, GenerationPlan)]:
            yield from self._generate_answers(generation_plans, on_token)

    def _score_likelihoods(self, plans: Sequence[LikelihoodPlan]) -> Generator[Reply]:
        backend = self._get_likelihood_backend()
        requests = {plan: plan.build_requests(backend.likelihood_margin) for plan in plans}
        plans_by_request = {request: plan for plan in plans for request in requests[plan]}
        for request, plan in plans_by_request.items():
            length = len(request.tokens) + len(request.continuation) - 1 + backend.likelihood_margin
            if backend.context is not None and length > backend.context:
                raise ContextLengthError(
                    f"A prompt of {len(request.tokens)} tokens and a continuation of "
                    f"{len(request.continuation)} need {length} tokens, but the model's context length is "
                    f"{backend.context}"
                    "; expected a shorter prompt or continuation",
                    plan.question,
                )
        partial_completions: dict[LikelihoodPlan, dict[Request, Completion]] = {plan: {} for plan in plans}
        for request, completion in backend.run(deque(plans_by_request)):
            plan = plans_by_request[request]
            partial_completions[plan][request] = completion
            if len(partial_completions[plan]) == len(requests[plan]):
                completions = partial_completions.pop(plan)
                yield plan.build_reply(requests[plan], [completions[request] for request in requests[plan]])
        if partial_completions:
            raise ModelError(
                f"Backend.run left {len(partial_completions)} likelihood questions unanswered; expected 0"
            )

    def _generate_answers(
        self, plans: Sequence[GenerationPlan], on_token: Callable[[], object]
    ) -> Generator[Reply]:
        self._validate_plans(plans)
        thought_requests: dict[Request, GenerationPlan] = {}
        awaiting_thought: dict[str, list[GenerationPlan]] = defaultdict(list)
        answer_requests: dict[Request, tuple[GenerationPlan, Thought | None]] = {}

        def build_answer_request(plan: GenerationPlan, thought_json: str | None) -> Request:
            thought = Thought.from_json(thought_json) if thought_json else None
            request = plan.build_answer_request(thought, on_token)
            answer_requests[request] = plan, thought
            return request

        queue: deque[Request] = deque()
        thoughts = self._store.get_many("thought", (plan.thought_key for plan in plans if plan.uses_thinking))
        for plan in plans:
            if not plan.uses_thinking or plan.thought_key in thoughts:
                queue.append(build_answer_request(plan, thoughts.get(plan.thought_key)))
                continue
            if plan.thought_key not in awaiting_thought:  # an answer and a readout can share a thought
                queue.append(plan.build_thought_request(on_token))
                thought_requests[queue[-1]] = plan
            awaiting_thought[plan.thought_key].append(plan)

        with BatchWriter(self._store, "thought") as writer:
            for request, completion in self._get_backend().run(queue):
                if request in thought_requests:
                    plan = thought_requests.pop(request)
                    key, text = plan.thought_key, plan.parse_thought(request, completion).to_json()
                    writer.add(key, text)
                    text = writer.conflicts.get(key, text)
                    queue.extendleft(
                        build_answer_request(waiting_plan, text) for waiting_plan in awaiting_thought.pop(key)
                    )
                else:
                    plan, thought = answer_requests.pop(request)
                    yield plan.build_reply(thought, request, completion)
        if unanswered_count := len(thought_requests) + len(answer_requests):
            raise ModelError(f"Backend.run left {unanswered_count} requests unanswered; expected 0")

    def record_replies(self, questions: Sequence[Question], replies: Sequence[Reply]) -> None:
        self._used_capabilities.update(question.capability for question in questions)

    def get_provenance(self) -> dict[str, Any]:
        # A likelihood involves no thought, so a report of likelihoods alone says nothing about thinking.
        thinking_mode = None if self._used_capabilities == {"likelihood"} else self._template.thinking_mode
        return dict(json.loads(json.dumps(self._provenance)), thinking_mode=thinking_mode)

    def needs_exclusive_memory(self) -> bool:
        return self._backend is None and not self.fits_in_free_memory()

    def close(self) -> None:
        backend, self._backend = self._backend, None
        if backend is not None:
            backend.close()

    def _get_backend(self) -> Backend:
        if self._backend is None:
            self._backend = self._load_backend()
            self.loads += 1
        return self._backend

    def _get_likelihood_backend(self) -> LikelihoodBackend:
        backend = self._get_backend()
        if not isinstance(backend, LikelihoodBackend):
            raise Unavailable(
                f"{type(backend).__name__} cannot score likelihoods; expected a LikelihoodBackend"
            )
        return backend

    def _validate_plans(self, plans: Sequence[GenerationPlan]) -> None:
        """An invalid question fails before any other is sent."""
        for plan in plans:
            for label in plan.question.labels:
                self._template.get_label_ids(label)
        context = self._get_backend().context
        if context is None:
            return
        longest_plan = max(plans, key=lambda plan: sum(plan.get_max_lengths()))
        prompt_length, *budgets = longest_plan.get_max_lengths()
        if prompt_length + sum(budgets) > context:
            raise ContextLengthError(
                f"A prompt of {prompt_length} tokens and a budget of {sum(budgets)} need "
                f"{prompt_length + sum(budgets)} tokens, but the model's context length is {context}"
                "; expected a shorter prompt or smaller budgets",
                longest_plan.question,
            )
