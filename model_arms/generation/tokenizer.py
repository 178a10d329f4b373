"""A model's own tokenizer and chat template, as transformers loads them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from model_arms.errors import ModelError, get_first_line
from model_arms.generation.model_source import ModelSource, create_load_error
from model_arms.questions import Message

TEKKEN_FILE_NAME = "tekken.json"  # Mistral's own format

# Some templates print today's date. It is fixed, so that prompts do not change at midnight.
_FIXED_DATE = date(2026, 1, 1)
_DATE_CALL = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_PROBE_TEXT = "depthwall probe"
_MIN_END_MARKER_LENGTH = 4  # anything shorter is punctuation


class PretrainedTokenizer:
    def __init__(
        self, source: ModelSource, trust_remote_code: bool = False, base: ModelSource | None = None
    ) -> None:
        """`base` is where the config comes from, if `source` is an adapter."""
        self._name = source.name
        try:
            self._tokenizer = _load_tokenizer(source, trust_remote_code)
            template = _load_template(self._tokenizer, source)
        except ModelError:
            raise
        except Exception as error:  # each tokenizer format fails in its own way
            raise create_load_error(f"the tokenizer of {source.name}", error) from error
        self.has_chat_template = bool(template)
        self._template = _DATE_CALL.sub(lambda call: repr(_FIXED_DATE.strftime(call[2])), template)

        self._renders_roles = cache(self._check_roles)

        weights = base or source
        config = weights.read_text_config()
        self.context: int | None = config.get("max_position_embeddings") or config.get("n_positions")
        self.size: int = max(config.get("vocab_size", 0), len(self._tokenizer))
        # A model may end its turn with any of these, and the three files often disagree.
        eos_entries = [
            self._tokenizer.eos_token_id,
            config.get("eos_token_id"),
            weights.read_json("generation_config.json").get("eos_token_id"),
        ]
        self.stop_ids = frozenset(
            token
            for end in eos_entries
            if end is not None
            for token in (end if isinstance(end, list) else [end])
        )
        self.spelled_end: str | None = None
        """A multi-token text that ends a turn."""
        if template:
            self._add_stop_marker(self._find_end_of_turn())
        bos_id = self._tokenizer.bos_token_id
        self.start_id: int | None = self._tokenizer.eos_token_id if bos_id is None else bos_id
        """The token from which the first token of a text is predicted."""
        self.adds_start_id: bool = self._tokenizer.encode("?")[0] == bos_id
        self._bos_text: str = self._tokenizer.bos_token if self.adds_start_id else ""

    def render(
        self, message: str, thinking: bool, system: str | None = None, history: Sequence[Message] = ()
    ) -> str:
        if not self.has_chat_template:
            raise ModelError(
                f"Model {self._name} has no chat template; expected an instruction-tuned model. A base model "
                "supports only model.score_text, and model.score_choices with chat=False"
            )
        turns = [*([] if system is None else [("system", system)]), *history, ("user", message)]
        roles = tuple(role for role, _ in turns)
        if len(roles) > 1 and not self._renders_roles(roles):
            raise ModelError(
                f"The chat template of {self._name} rejects or drops a message of the roles {list(roles)}; "
                "expected roles that it supports. Put the text of a system message in a user message"
            )
        try:
            text = self._apply_template(turns, add_generation_prompt=True, enable_thinking=thinking)
        except TemplateError as error:
            raise ModelError(
                f"The chat template of {self._name} failed: {get_first_line(error)}; expected it to accept "
                f"the roles {list(roles)}"
            ) from error
        return self._bos_text + text.removeprefix(self._bos_text)

    def encode(self, text: str) -> Sequence[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def get_label_token_ids(self, label: str) -> Sequence[int]:
        return self._ids_by_text.get(label, [])

    @cached_property
    def _ids_by_text(self) -> dict[str, list[int]]:
        ids = defaultdict(list)
        for token in sorted(self._tokenizer.get_vocab().values()):
            ids[self.decode([token]).strip()].append(token)
        return ids

    def _check_roles(self, roles: tuple[str, ...]) -> bool:
        """Some templates reject a sequence of roles, and some silently drop a message."""
        turns = [(role, f"{_PROBE_TEXT} {index}.") for index, role in enumerate(roles)]
        text = self._try_apply_template(turns)
        return all(content in text for _, content in turns)

    def _find_end_of_turn(self) -> str:
        """Return the template's text after an assistant message, or else before the next user message."""
        probe_turns = [("user", "?"), ("assistant", _PROBE_TEXT)]
        if end := self._try_apply_template(probe_turns).partition(_PROBE_TEXT)[2].strip():
            return end
        after = self._try_apply_template([*probe_turns, ("user", _PROBE_TEXT)]).partition(_PROBE_TEXT)[2]
        return after.partition(_PROBE_TEXT)[0].strip()

    def _add_stop_marker(self, end: str) -> None:
        added_tokens = self._tokenizer.added_tokens_decoder
        prefix_tokens = [
            token
            for token in added_tokens
            if added_tokens[token].content and end.startswith(added_tokens[token].content)
        ]
        first = max(prefix_tokens, key=lambda token: len(added_tokens[token].content), default=None)
        is_stop_token = not self.stop_ids.isdisjoint(self.encode(end))
        if first is not None and (added_tokens[first].special or not is_stop_token):
            self.stop_ids |= {first}
        elif not is_stop_token and len(end) >= _MIN_END_MARKER_LENGTH:
            self.spelled_end = end

    def _apply_template(self, turns: Sequence[tuple[str, str]], **options: bool) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        return str(
            self._tokenizer.apply_chat_template(
                messages, tokenize=False, chat_template=self._template, **options
            )
        )

    def _try_apply_template(self, turns: Sequence[tuple[str, str]]) -> str:
        """Return an empty string if the template rejects the conversation."""
        try:
            return self._apply_template(turns)
        except TemplateError, TypeError:
            return ""


def _load_tokenizer(source: ModelSource, trust_remote_code: bool) -> Any:
    from transformers import AutoTokenizer  # slow to import, and the chat backend does not need it

    options = {"trust_remote_code": trust_remote_code}
    if tekken := source.fetch_file(TEKKEN_FILE_NAME):
        if not source.fetch_file("tokenizer.json"):
            return _convert_tekken(tekken)
        # Mistral's own tokenizer class has no template, and reads a control token in text as plain letters.
        options |= {"mistral_format": False, "fix_mistral_regex": True}
    return AutoTokenizer.from_pretrained(source.location, revision=source.commit, **options)


def _load_template(tokenizer: Any, source: ModelSource) -> str:
    """Return an empty string for a base model."""
    if tokenizer.chat_template:
        return str(tokenizer.get_chat_template())
    # A model that also reads images may keep its template with its image processor.
    if template := source.read_json("chat_template.json").get("chat_template"):
        return str(template)
    if path := source.fetch_file("chat_template.jinja"):
        return path.read_text(encoding="utf-8")
    tekken = source.fetch_file(TEKKEN_FILE_NAME)
    if tekken is None:
        return ""
    if template := _convert_tekken(tekken).chat_template:
        return str(template)
    raise ModelError(
        f"The chat template of {source.name} needs Mistral's library; expected it to be installed: "
        "pip install mistral-common"
    )


def _convert_tekken(path: Path) -> Any:
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    return convert_tekken_tokenizer(str(path))
