"""The plugin's command-line options."""

import json
import math
from argparse import ArgumentTypeError
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from model_arms.spec import BACKENDS, DEFAULT_MODEL, ModelSpec
from prereg.evaluation.options import RunOptions


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"Invalid budget {text!r}; expected a positive integer")
    return int(text)


def _parse_dollars(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"Invalid amount {text!r}; expected a non-negative number of US dollars")


def _parse_price(text: str) -> tuple[float, float]:
    if text.count(",") != 1:
        raise ArgumentTypeError(f"Invalid price {text!r}; expected INPUT,OUTPUT, such as 0.15,0.6")
    input_rate, output_rate = map(_parse_dollars, text.split(","))
    return input_rate, output_rate


def add_options(parser: pytest.Parser) -> None:
    add_option = parser.getgroup("depthwall").addoption
    add_option(
        "--model", help=f"a Hub NAME, NAME@REVISION or a directory (default: the study's, or {DEFAULT_MODEL})"
    )
    add_option("--backend", choices=BACKENDS, help="default: vllm where it is installed and there is a GPU")
    add_option("--server", metavar="URL", help="an OpenAI-compatible server")
    add_option("--api-key-env", metavar="NAME", help="the environment variable that holds the server's key")
    add_option("--model-version", metavar="TEXT", help="your identifier of the server's weights")
    add_option("--offline", action="store_true", help="replay stored replies without contacting any server")
    add_option(
        "--price",
        type=_parse_price,
        metavar="INPUT,OUTPUT",
        help="US dollars per million tokens (default: the list price)",
    )
    add_option("--max-cost", type=_parse_dollars, metavar="DOLLARS", help="stop before spending more")
    add_option("--tokenizer", metavar="NAME", help="where the tokenizer comes from, if not from --model")
    add_option("--engine-arg", action="append", default=[], metavar="KEY=VALUE", help="passed to the backend")
    add_option("--trust-remote-code", action="store_true", help="run the Python code that comes with a model")
    add_option("--smoke", action="store_true", help="a few tasks and small budgets: figures, but no verdicts")
    add_option("--published", type=Path, metavar="DIR", help="take the records from the published files")
    add_option("--dry-run", action="store_true", help="print what the run would cost, and ask nothing")
    add_option(
        "--store", type=Path, metavar="DIR", help="where tasks and replies are kept (default: .depthwall)"
    )
    add_option("--unconfined", action="store_true", help="run generated code with no sandbox")
    add_option("--seed", type=int, help="any but the study's own is off design")
    add_option(
        "--thinking-budget",
        type=_parse_positive_integer,
        metavar="TOKENS",
        help="for every thought; off design",
    )
    add_option(
        "--answer-budget", type=_parse_positive_integer, metavar="TOKENS", help="for every answer; off design"
    )


def _parse_engine_argument(text: str) -> tuple[str, Any]:
    key, separator, value = text.partition("=")
    if not separator:
        raise pytest.UsageError(f"Invalid --engine-arg {text!r}; expected KEY=VALUE")
    json_text = {"True": "true", "False": "false", "None": "null"}.get(value, value)
    try:
        return key.replace("-", "_"), json.loads(json_text)
    except ValueError:
        return key.replace("-", "_"), value


def _check_published(config: pytest.Config) -> None:
    live_options = (
        "--smoke",
        "--dry-run",
        "--server",
        "--backend",
        "--model",
        "--seed",
        "--thinking-budget",
        "--answer-budget",
    )
    for name in live_options:
        if config.getoption(name) not in (None, False):
            raise pytest.UsageError(
                f"--published calls no model, so it conflicts with {name}; expected only one of them"
            )
    if not config.option.published.is_dir():
        raise pytest.UsageError(f"Invalid --published {config.option.published}; expected a directory")


def read_options(config: pytest.Config) -> RunOptions:
    option = config.option
    if option.published:
        _check_published(config)
    model_spec = ModelSpec(
        backend=option.backend,
        server=option.server,
        tokenizer=option.tokenizer,
        engine_args=dict(map(_parse_engine_argument, option.engine_arg)),
        trust_remote_code=option.trust_remote_code,
        api_key_env=option.api_key_env,
        version=option.model_version or None,
        price=option.price,
        offline=option.offline,
    )
    return RunOptions(
        model=option.model,
        model_spec=model_spec,
        store=option.store and option.store.resolve(),
        seed=option.seed,
        smoke=option.smoke,
        published=option.published and option.published.resolve(),
        thinking_budget=option.thinking_budget,
        answer_budget=option.answer_budget,
        estimates_cost=option.dry_run,
        max_cost=option.max_cost,
        unconfined=option.unconfined,
        workers=getattr(config, "workerinput", {}).get("workercount", 1),
    )


def list_reported_options(config: pytest.Config) -> list[str]:
    """Return the options that affect the results, with placeholders for paths and addresses."""
    option, reported_options = config.option, []
    for flag, value in {"-m": option.markexpr, "-k": option.keyword}.items():
        reported_options += [flag, value] if value else []
    for flag in ("--model", "--tokenizer"):
        if name := config.getoption(flag):
            is_path = Path(name).is_absolute() or Path(name).expanduser().is_dir()
            reported_options.append(f"{flag}={Path(name).resolve().name if is_path else name}")
    for flag in ("--backend", "--model-version", "--seed", "--thinking-budget", "--answer-budget"):
        if config.getoption(flag) is not None:
            reported_options.append(f"{flag}={config.getoption(flag)}")
    for key, value in map(_parse_engine_argument, option.engine_arg):
        if isinstance(value, int | float | None) or key in ("dtype", "device", "quantization"):
            reported_options.append(f"--engine-arg={key}={value}")
    reported_options += [flag for flag in ("--smoke", "--trust-remote-code") if config.getoption(flag)]
    reported_options += ["--server=URL"] if option.server else []
    reported_options += ["--published=DIR"] if option.published else []
    return reported_options + list_variation_options(config)


def get_option_value(config: pytest.Config, name: str) -> object:
    """Return the value of a command-line option or an ini setting. Raises ValueError if it is unknown."""
    return config.getoption(name) if name.startswith("--") else config.getini(name)


def list_variation_options(config: pytest.Config) -> list[str]:
    return [flag for flags in config.hook.pytest_prereg_variation(config=config) for flag in flags]
