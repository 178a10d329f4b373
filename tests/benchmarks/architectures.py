"""Compares the engines with `generate()` on a tiny model of every causal architecture in transformers.

python -m tests.benchmarks.architectures [MODEL_TYPE...]

The exit status is 1 if an engine accepts an architecture and then differs from `generate()`.
"""

import sys
import warnings
from collections import Counter
from contextlib import redirect_stdout

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from model_arms.errors import get_first_line
from tests.support.architectures import build_references, build_tiny_model, compare_with_references


def check_architecture(model_type):
    """Return the outcome, and the error behind it if there was one."""
    try:
        model = build_tiny_model(model_type)
        references = build_references(model)
    except Exception as error:
        return "no reference", f"{type(error).__name__}: {get_first_line(error)[-160:]}"
    try:
        engine_name, is_equal = compare_with_references(model, references)
    except Exception as error:
        return "DIFFERS", f"{type(error).__name__}: {get_first_line(error)[:160]}"
    return (engine_name, "") if is_equal else ("DIFFERS", engine_name)


def main():
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    outcome_counts = Counter()
    for model_type in sys.argv[1:] or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        with redirect_stdout(None):  # some models print warnings
            outcome, detail = check_architecture(model_type)
        outcome_counts[outcome] += 1
        print(f"{model_type:28} {outcome:16} {detail}", flush=True)
    print(f"transformers {transformers.__version__}: {dict(outcome_counts)}")
    sys.exit(1 if outcome_counts["DIFFERS"] else 0)


if __name__ == "__main__":
    main()
