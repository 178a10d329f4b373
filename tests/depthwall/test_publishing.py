from pathlib import Path

import pytest

from depthwall.publishing import SecretScanner, is_secret_variable, list_publishable_files

VALUE = "q7Zp" * 6


def write_files(root: Path, files: dict[str, str]) -> None:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


def list_names(directory: Path) -> list[str]:
    return [path.relative_to(directory).as_posix() for path in list_publishable_files(directory)]


@pytest.mark.parametrize("repository_files", [{}, {".git/HEAD": ""}])
def test_excludes_ignored_hidden_and_credential_files(tmp_path, repository_files):
    excluded_names = [
        "keys.py",
        "secrets.json",
        "cache/a.txt",
        ".env",
        "tls.pem",
        "reports/r",
        "env/pyvenv.cfg",
    ]
    files = {f"study/{name}": "" for name in [*excluded_names, "test_a.py", "data/items.json"]}
    rules = {".gitignore": "keys.py\n*.json\n", "study/.gitignore": "cache/\n!items.json\n"}
    write_files(tmp_path, files | rules | repository_files)
    assert list_names(tmp_path / "study") == ["data/items.json", "test_a.py"]


def test_applies_repository_and_user_exclude_files(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    rules = {"config/git/ignore": "a.py", "project/.git/info/exclude": "b.py", ".gitignore": "c.py"}
    write_files(tmp_path, rules | {f"project/{name}.py": "" for name in "abc"})
    assert list_names(tmp_path / "project") == ["c.py"]


@pytest.mark.parametrize("rules", [{".gitignore": "env/\nkeys.py"}, {"env/.gitignore": "*"}])
def test_lists_files_of_study_in_ignored_directory(tmp_path, rules):
    files = {"env/study/test_a.py": "", "env/study/keys.py": "", ".gitignore": "keys.py"}
    write_files(tmp_path, files | rules)
    assert list_names(tmp_path / "env/study") == ["test_a.py"]


@pytest.mark.parametrize("name", ["OPENAI_API_KEY", "HF_TOKEN", "PGPASSWORD", "GROQ_KEY", "API_KEY_JUDGE"])
def test_classifies_credential_variables_as_secret(name):
    assert is_secret_variable(name, VALUE)
    assert not is_secret_variable(name, "EMPTY")


@pytest.mark.parametrize("name", ["ANSWER_KEY", "EOS_TOKEN", "SSH_AUTH_SOCK", "API_KEY_FILE", "MONKEY"])
def test_classifies_settings_as_not_secret(name):
    assert not is_secret_variable(name, VALUE)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("client('{}')", f"sk-ant-{VALUE * 2}"),
        ("Bearer {}", f"hf_{VALUE * 2}"),
        ("https://alice:{}@example.org/v1", "p@ss"),
        ("https://example.org/v1?key={}&x=1", VALUE),
        ("JUDGE_KEY = '{}'", VALUE),
        ('"api_key": "{}"', VALUE),
    ],
)
def test_redacts_secret_patterns(template, secret):
    text = template.format(secret)
    assert SecretScanner().redact_secrets(text) == template.format("***")
    assert SecretScanner().find_secrets(template.format("***")) == []
    assert SecretScanner(match_patterns=False).find_secrets(text) == []


@pytest.mark.parametrize(
    "text",
    [
        f"ANSWER_KEY = '{VALUE}'",
        "f'https://{user}:{password}@example.org'",
        "http://127.0.0.1:8000/v1",
        "api_key_env='TOGETHER_API_KEY'",
        "a task-specific-and-rather-long-hyphenated-name-2",
    ],
)
def test_accepts_text_without_secrets(text):
    assert SecretScanner().find_secrets(text) == []


def test_finds_environment_values_and_names_only_the_variable(monkeypatch):
    monkeypatch.setenv("VENDOR_TOKEN", VALUE)
    monkeypatch.setenv("SETTING", "another-long-value")
    secrets = SecretScanner(match_patterns=False).find_secrets(f"{VALUE} another-long-value")
    assert [secret.description for secret in secrets] == ["the value of VENDOR_TOKEN"]
