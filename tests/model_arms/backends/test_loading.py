"""Opening a model: which backend, whose replies, which template, and what a report may show."""

import json
import shutil
import subprocess
import sys

import pytest

from model_arms.backends import engines, loading, prepared
from model_arms.errors import ModelError
from model_arms.generation import model_source
from model_arms.generation.chat_template import ChatTemplate
from model_arms.generation.tokenizer import PretrainedTokenizer
from model_arms.model import ModelSpec, open_model
from model_arms.questions import Question
from tests.support.shared import ROOT
from tests.support.tiny_models import PLAIN, THINKING, save_model, save_tokenizer

QUESTIONS = [Question("Hello", seed=0, answer_budget=2)]


def build_local_spec(directory, dtype="float32", **options):
    return ModelSpec(str(directory), backend="transformers", engine_args={"dtype": dtype, **options})


@pytest.fixture
def load_template(tmp_path, store):
    def make_model(template, **options):
        save_tokenizer(tmp_path / "words", template, **options)
        return ChatTemplate(
            PretrainedTokenizer(model_source.resolve_model_source(str(tmp_path / "words"), store))
        )

    return make_model


@pytest.fixture
def stub_vllm(monkeypatch):
    """Enough for everything short of loading an engine."""
    monkeypatch.setattr(loading, "find_spec", lambda name: object())
    monkeypatch.setattr(prepared, "version", lambda name: "0")


def test_model_and_grader_import_neither_torch_nor_transformers():
    code = (
        "import sys, model_arms.model, model_arms.grading, tests.support.scripted_backend;"
        "print({'torch', 'transformers'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_store_key_depends_on_model_files_and_not_on_path(tiny_model_directory, tmp_path, store):
    def count_stored_replies(spec):
        model = open_model(spec, store)
        count = model.cost(QUESTIONS).stored
        assert model.loads == 0
        return count

    open_model(build_local_spec(tiny_model_directory()), store).ask(QUESTIONS)
    copy = shutil.copytree(tiny_model_directory(), tmp_path / "copy")
    assert count_stored_replies(build_local_spec(copy, max_rows=2)) == 1
    assert count_stored_replies(build_local_spec(copy, dtype="bfloat16")) == 0
    save_tokenizer(copy, "Be brief." + THINKING)
    assert count_stored_replies(build_local_spec(copy)) == 0
    save_model(copy, seed=1)
    assert count_stored_replies(build_local_spec(copy)) == 0
    save_model(copy, seed=0)
    assert count_stored_replies(build_local_spec(copy)) == 1


def test_each_hub_revision_has_its_own_replies(tiny_model_directory, tmp_path, store, monkeypatch):
    registered = "851bf6e806efd8d0a36b00ddf55e13ccb7b8cd0a"
    for commit in (registered, "b" * 40):
        shutil.copytree(tiny_model_directory(), tmp_path / "snapshots" / commit)

    def download_file(name, file_name, revision):
        return tmp_path / "snapshots" / {"main": "b" * 40}.get(revision, revision) / file_name

    words = PretrainedTokenizer(model_source.resolve_model_source(str(tiny_model_directory()), store))
    monkeypatch.setattr(model_source, "hf_hub_download", download_file)
    monkeypatch.setattr(engines, "PretrainedTokenizer", lambda *_: words)
    default_spec, latest = (
        loading.prepare_model(build_local_spec("Qwen/Qwen3.5-4B" + suffix), store) for suffix in ("", "@main")
    )
    assert (default_spec.provenance["revision"], latest.provenance["revision"]) == (registered, "b" * 40)
    assert default_spec.identity != latest.identity


@pytest.mark.parametrize(
    ("has_vllm", "has_gpu", "expected"),
    [(True, True, "vllm"), (True, False, "transformers"), (False, True, "transformers")],
)
def test_default_backend_is_vllm_if_installed_with_gpu(monkeypatch, has_vllm, has_gpu, expected):
    monkeypatch.setattr(loading, "find_spec", lambda name: object() if has_vllm else None)
    monkeypatch.setattr(engines, "has_gpu", lambda: has_gpu)
    assert loading.choose_backend(ModelSpec()) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "llama.cpp"}, "one of vllm, transformers, openai"),
        ({"backend": "openai"}, "needs --server"),
        ({"backend": "vllm"}, r"depthwall\[vllm\]"),
        (
            {"backend": "transformers", "server": "http://127.0.0.1:1"},
            "Invalid backend=.transformers. with --server",
        ),
        ({"server": "127.0.0.1:1"}, "expected a URL"),
        ({"engine_args": {"tensor_parallel_size": 2}}, "tensor_parallel_size.*takes device, dtype"),
        ({"engine_args": {"max_rows": 0}}, "max_rows=0: .*greater than 0"),
        ({"name": "./no/such/folder"}, "is not a directory"),
        ({"name": "./no/such/folder", "backend": "openai", "server": "http://127.0.0.1:1"}, "--tokenizer"),
    ],
)
def test_rejects_invalid_model_spec(tiny_model_directory, store, monkeypatch, options, message):
    monkeypatch.setattr(loading, "find_spec", lambda name: None)
    with pytest.raises(ModelError, match=message):
        open_model(ModelSpec(**{"name": str(tiny_model_directory()), **options}), store)


@pytest.mark.usefixtures("stub_vllm")
def test_vllm_arguments_pass_through_and_only_some_change_the_key(tiny_model_directory, store):
    def prepare_model(**engine_args):
        return loading.prepare_model(
            ModelSpec(str(tiny_model_directory()), "vllm", engine_args=engine_args), store
        )

    parallel_arguments = {"tensor_parallel_size": 4, "distributed_executor_backend": "ray"}
    assert prepare_model(**parallel_arguments).load.args[-1].items() >= parallel_arguments.items()
    assert prepare_model(**parallel_arguments).identity == prepare_model().identity
    assert prepare_model(quantization="fp8").identity != prepare_model().identity
    assert prepare_model(dtype="float16").identity != prepare_model().identity
    assert prepare_model().identity == prepare_model(dtype=prepare_model().provenance["dtype"]).identity
    with pytest.raises(ModelError, match="needs a server"):
        prepare_model(data_parallel_size=2)
    with pytest.raises(ModelError, match=r"revision.* are reserved"):
        prepare_model(revision="main")


@pytest.mark.usefixtures("stub_vllm")
@pytest.mark.parametrize(
    "options",
    [
        {"backend": "transformers"},
        {"backend": "vllm", "engine_args": {"hf_token": "secret", "download_dir": "/secret/models"}},
        {"server": "http://me:secret@127.0.0.1:1/v1?key=secret"},
    ],
)
def test_provenance_shows_no_secret_and_no_path(tiny_model_directory, store, options):
    provenance = open_model(ModelSpec(str(tiny_model_directory()), **options), store).provenance()
    assert provenance["model"] == "llama"
    assert "secret" not in json.dumps(provenance)
    assert str(tiny_model_directory().parent) not in json.dumps(provenance)


@pytest.mark.parametrize(
    ("template", "adds_bos"), [(PLAIN, True), ("{{ bos_token }}" + PLAIN, True), ("<s>" + PLAIN, False)]
)
def test_prompt_has_one_bos_token(load_template, template, adds_bos):
    chat = load_template(template, adds_bos=adds_bos)
    tokens = chat.encode(chat.render_prompt(Question("Hi", 0), False))
    assert chat.tokenizer.decode(tokens) == "<s><|user|>Hi<|end|><|assistant|>"


@pytest.mark.parametrize(
    "template",
    [
        pytest.param(THINKING, id="opens-when-told"),
        pytest.param(PLAIN + r"{{ '' if enable_thinking else '<think>\n\n</think>\n\n' }}", id="never-opens"),
        pytest.param(PLAIN + r"{{ '<think>\n' }}", id="always-opens"),
    ],
)
def test_thinking_template_styles_render_same_prompt(load_template, template):
    chat = load_template(template)
    assert chat.render_prompt(Question("Hi", 0), True).endswith("<|assistant|><think>\n")
    assert chat.render_prompt(Question("Hi", 0), False).endswith("<|assistant|><think>\n\n</think>\n\n")


def test_template_date_is_fixed(load_template):
    assert (
        load_template("{{ strftime_now('%F') }}" + PLAIN)
        .render_prompt(Question("Hi", 0), False)
        .startswith("2026-01-01<")
    )


def test_rejects_chat_prompt_without_template(load_template):
    with pytest.raises(ModelError, match="no chat template"):
        load_template(None).render_prompt(Question("Hi", 0), False)


def test_label_ids_include_variant_with_leading_space(load_template):
    chat = load_template(PLAIN)
    assert sorted(chat.tokenizer.decode([token]) for token in chat.get_label_ids("B")) == [" B", "B"]


def test_renders_conversations_and_rejects_templates_that_drop_messages(load_template):
    question = Question("And?", seed=0, history=(("user", "Hi"), ("assistant", "Hello")))
    template = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    assert "<|assistant|>Hello<|end|><|user|>And?" in load_template(template).render_prompt(question, False)
    with pytest.raises(ModelError, match="drops a message"):
        load_template("{{ messages[-1].content }}").render_prompt(question, False)


@pytest.mark.parametrize(("model_type", "added_keys"), [("mixtral", set()), ("mamba", {"engine_version"})])
def test_identity_changes_only_for_wrongly_batched_architectures(tmp_path, store, model_type, added_keys):
    save_tokenizer(tmp_path / "model")
    (tmp_path / "model/config.json").write_text(f'{{"model_type": "{model_type}"}}')
    identity = loading.prepare_model(build_local_spec(tmp_path / "model"), store).identity
    assert identity.keys() == {"backend", "revision", "tokenizer_revision", "dtype"} | added_keys
