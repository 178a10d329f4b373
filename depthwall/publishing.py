"""Selects the files that may be published, and detects secrets in text."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

REDACTED_TEXT = "***"

_EXCLUDED_DIRECTORIES = ("__pycache__", "node_modules", "reports")
_CREDENTIAL_FILE_SUFFIXES = (".env", ".pem")

_SECRET_NAME = re.compile(
    r"(?:(?:^|_)(?:KEYS?|TOKEN|AUTH|PASS|PAT)|APIKEY|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIALS?)(?:_?\d+)?$"
    r"|(?:^|_)(?:API_?KEY|SECRET)_(?!.*(?:FILE|PATH|DIR|ENV|NAME|URL)$)",
    re.IGNORECASE,
)
_NON_SECRET_NAME = re.compile(
    r"(?:ANSWER|GOLD|LABEL|GRADING|SCORING|SOLUTION|TARGET|SORT|CACHE|PRIMARY|PUBLIC)S?_KEYS?(?:_?\d+)?$"
    r"|(?:^|_)(?:BOS|EOS|PAD|UNK|SEP|STOP|SPECIAL)_TOKEN$",
    re.IGNORECASE,
)
# Shorter values, such as the `EMPTY` that local servers accept, also occur as ordinary words.
_SECRET_VALUE = re.compile(r"\S{12,}|(?=.*\d)(?=.*[A-Za-z])\S{8,}|-----BEGIN .*", re.DOTALL)
_SECRET_PATTERNS = {
    "an API key": re.compile(
        r"(?<![\w-])(?P<secret>sk-[\w-]{32,}|(?:hf|gsk|r8|gh[pousr])_[A-Za-z0-9]{30,}"
        r"|(?:xai|pplx|nvapi|github_pat|glpat|xox[abprs])[-_](?=[\w-]*\d)[\w-]{20,}"
        r"|AIza[\w-]{35}|(?:AKIA|ASIA)[A-Z0-9]{16}\b)"
    ),
    "a private key": re.compile(r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=\\]{40,})"),
    # Braces, `$` and `<` mark a template, such as an f-string.
    "a password in a URL": re.compile(r"://[^\s/:@\"']*:(?!\*+@)(?P<secret>[^\s/@\"'{$<][^\s/\"']*)@"),
    "a key in a URL": re.compile(r"[?&](?:api[-_]?key|key|(?:access_)?token)=(?P<secret>[\w.%-]{12,})", re.I),
}
_STRING_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{3,64})["']?\]?[ ]?(?::[ ]?str[ ]?)?[:=][ ]?(["'])"""
    r"""(?P<secret>(?=[^"'\s]*\d)(?=[^"'\s]*[A-Za-z])[\w+/=-]{16,})\2"""
)
_DIGEST_MEMBER = re.compile(r'[\w-]+": ?"[0-9a-f]{16,64}"')


class Secret(NamedTuple):
    """The position of a secret in a text. `description` never contains the secret."""

    start: int
    end: int
    description: str


def is_secret_name(name: str) -> bool:
    name = name.replace("-", "_")
    return bool(_SECRET_NAME.search(name) and not _NON_SECRET_NAME.search(name))


def is_secret_variable(name: str, value: str) -> bool:
    """Return whether an environment variable or option holds a credential. An answer key is not one."""
    return is_secret_name(name) and bool(_SECRET_VALUE.fullmatch(value.strip()))


def is_credential_file(path: Path) -> bool:
    return path.name.startswith(".env") or path.name == ".netrc" or path.suffix in _CREDENTIAL_FILE_SUFFIXES


class SecretScanner:
    """Finds secrets in text.

    Args:
        key_variables: Environment variables that hold a secret, whatever their names suggest.
        match_patterns: Whether to match key formats and URL passwords as well as the environment's values.
            Disable it for datasets and replies, which contain example keys.
        allow_digests: Whether a JSON member whose value is a hexadecimal digest is exempt from the patterns.
            A lock maps names such as `visible_pass` to digests.
    """

    def __init__(
        self, key_variables: Collection[str] = (), *, match_patterns: bool = True, allow_digests: bool = False
    ) -> None:
        self._match_patterns, self._allow_digests = match_patterns, allow_digests
        self._names_by_value = {
            value.strip(): name
            for name, value in os.environ.items()
            if is_secret_variable(name, value)
            or (name in key_variables and _SECRET_VALUE.fullmatch(value.strip()))
        }

    def find_secrets(self, text: str) -> list[Secret]:
        """Return the secrets in `text`, ordered by position. Their spans may overlap."""
        secrets = [
            Secret(*match.span(), f"the value of {name}")
            for value, name in self._names_by_value.items()
            if value in text
            for match in re.finditer(re.escape(value), text)
        ]
        if self._match_patterns:
            secrets += _find_pattern_secrets(text, self._allow_digests)
        return sorted(secrets, key=lambda secret: secret.start)

    def redact_secrets(self, text: str) -> str:
        """Return `text` with each secret replaced by `REDACTED_TEXT`."""
        parts, offset = [], 0
        for secret in self.find_secrets(text):
            if secret.start >= offset:
                parts += [text[offset : secret.start], REDACTED_TEXT]
            offset = max(offset, secret.end)
        return "".join([*parts, text[offset:]])


def _find_pattern_secrets(text: str, allow_digests: bool) -> Iterator[Secret]:
    for description, pattern in _SECRET_PATTERNS.items():
        yield from (Secret(*match.span("secret"), description) for match in pattern.finditer(text))
    for match in _STRING_ASSIGNMENT.finditer(text):
        if allow_digests and _DIGEST_MEMBER.fullmatch(match[0]):
            continue
        # A bare `key` or `token` usually names a dictionary key or a model's token.
        if match["name"] not in ("key", "token") and is_secret_variable(match["name"], match["secret"]):
            yield Secret(*match.span("secret"), f"a credential assigned to {match['name']}")


def load_ignore_rules(directory: Path) -> Callable[[Path], bool]:
    """Return a predicate for whether git's ignore rules match a path under the resolved `directory`.

    Outside a repository, the `.gitignore` files of all ancestors apply.
    """
    from dulwich.config import StackedConfig
    from dulwich.ignore import IgnoreFilter, IgnoreFilterManager, default_user_ignore_filter_path

    def load_filters(*paths: Path) -> list[IgnoreFilter]:
        return [IgnoreFilter.from_path(path) for path in paths if path.is_file()]

    ancestors = [directory, *directory.parents]
    root = next((path for path in ancestors if (path / ".git").exists()), ancestors[-1])
    user_file = Path(default_user_ignore_filter_path(StackedConfig.default())).expanduser()
    filters = load_filters(user_file, root / ".git/info/exclude")
    manager = IgnoreFilterManager(str(root), filters, ignorecase=False)
    if root != directory and manager.is_ignored(f"{directory.relative_to(root).as_posix()}/"):
        # A study in `.venv/` or `scratch/` would have no files, so apply only the rules that select by name.
        filters += load_filters(*(path / ".gitignore" for path in ancestors[1 : ancestors.index(root) + 1]))
        filters = [ignore_filter for ignore_filter in filters if not ignore_filter.is_ignored("any-name")]
        root, manager = directory, IgnoreFilterManager(str(directory), filters, ignorecase=False)
    return lambda path: bool(manager.is_ignored(path.relative_to(root).as_posix()))


def list_publishable_files(directory: Path) -> list[Path]:
    """List a study's files, as sorted absolute paths. Their content may still hold a secret.

    Git-ignored, hidden and credential files are excluded, as are reports and virtual environments.
    """
    directory = directory.resolve()
    is_ignored = load_ignore_rules(directory)

    def is_publishable(path: Path) -> bool:
        return not (path.name.startswith(".") or is_credential_file(path) or is_ignored(path))

    paths: list[Path] = []
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = [
            name
            for name in directory_names
            if name not in _EXCLUDED_DIRECTORIES
            and not (parent / name / "pyvenv.cfg").exists()
            and is_publishable(parent / name)
        ]
        paths += (path for name in file_names if is_publishable(path := parent / name) and path.is_file())
    return sorted(paths)
