"""Per-document scores for the lm-evaluation-harness metrics whose aggregate is not their mean."""

from collections.abc import Mapping
from typing import Any

from depthwall.errors import DepthwallError

NEGATIVE_LOG_LIKELIHOOD = "negative_log_likelihood"
# The log holds a log-likelihood for "perplexity", and a pair of it and a length for the others.
PERPLEXITY_METRICS = ("perplexity", "word_perplexity", "byte_perplexity", "bits_per_byte")


def list_metrics(sample: Mapping[str, Any]) -> list[str]:
    """Return the sample's own metrics, and the one that is derived from any perplexity metric."""
    metrics = list(sample["metrics"])
    has_log_likelihood = any(metric in metrics for metric in PERPLEXITY_METRICS)
    return [NEGATIVE_LOG_LIKELIHOOD, *metrics] if has_log_likelihood else metrics


def read_metric(sample: Mapping[str, Any], metric: str, location: str) -> Any:
    """Return a value whose mean over the documents is `metric`. Raise if no such value exists."""
    value = sample.get(metric)
    if metric in PERPLEXITY_METRICS:
        raise DepthwallError(
            f"{location}: {metric} is not a mean over documents, and the log holds log-likelihoods under "
            f"that name. Pass score={NEGATIVE_LOG_LIKELIHOOD!r}: on the same documents, the model with the "
            f"lower mean has the lower {metric}"
        )
    if metric == NEGATIVE_LOG_LIKELIHOOD and metric not in sample:
        value = next((sample[name] for name in PERPLEXITY_METRICS if name in sample), None)
        log_likelihood = value[0] if isinstance(value, list) and value else value
        return -log_likelihood if isinstance(log_likelihood, int | float) else log_likelihood
    match metric, value:
        case "brier_score", [int(gold_index), list() | str() as array]:
            # The harness logs a NumPy array as its text, such as "[0.25 0.75]".
            probabilities = array.strip("[]").split() if isinstance(array, str) else array
            return sum(
                (float(probability) - (index == gold_index)) ** 2
                for index, probability in enumerate(probabilities)
            )
        case _, list() | dict():  # f1, mcc, bleu, chrf, ter and others log the inputs of a corpus-level score
            raise make_aggregation_error(location, metric, f"the log holds {value!r:.60} for one document")
    return value


def make_aggregation_error(location: object, metric: str, cause: str) -> DepthwallError:
    return DepthwallError(
        f"{location}: {metric} is not a mean over documents ({cause}), so it has no per-document score. "
        "Pass another metric as score=, or export a table of per-document scores"
    )
