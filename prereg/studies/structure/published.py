"""The published outcomes of the structure and cross-substrate studies. Their tasks were not published."""

from collections.abc import Iterator
from pathlib import Path

from prereg import Lab, Published, Row
from prereg.induction.published import Experiment, reader, samples
from substrates import Substrate

FAMILIES = {"list16": "list", "string": "string", "register": "register"}
NOT_RECORDED = dict.fromkeys(["runnable", "parametric"])
CURRENT_NAMES = {"oracle_skelfill": "oracle", "rand_skelfill": "rand"}

ON_STRINGS = "X1[string] X2[string] X3[string] X4[string]"
RUN = Published(
    model="Qwen/Qwen3.5-4B",
    credit="Eric Florenzano",
    reference=Path(__file__).with_name("reference.json"),
    faults={"errors were swallowed, so `dedup_adjacent` never worked": ON_STRINGS},
)


def _open_experiment(lab: Lab, name: str) -> Experiment:
    return Experiment(lab, f"experiments/qwen35_4b_{name}")


def _read_rows(lab: Lab, substrate: Substrate | None) -> Iterator[tuple[Row, Row, int]]:
    """Each task's outcomes under the cross-substrate study's names, its place, and the number of samples."""
    if substrate is None:
        document = _open_experiment(lab, "structure_or_values").document("runs/skelfill_results.json")
    elif substrate.name in FAMILIES:
        document = _open_experiment(lab, "crosssubstrate_structure").document(
            f"runs/cs_{FAMILIES[substrate.name]}.json"
        )
    else:
        return
    for index, published_row in enumerate(document["rows"]):
        outcomes = {
            CURRENT_NAMES.get(name, name.removeprefix("mono_")): value
            for name, value in published_row.items()
        }
        base_row = {"task": str(index), "sample": 0, "depth": (document | published_row)["depth"]}
        yield outcomes, base_row | NOT_RECORDED, document["k"]


@reader
def proposals(lab: Lab, substrate: Substrate | None = None) -> Iterator[Row]:
    for published_row, base_row, count in _read_rows(lab, substrate):
        yield base_row | {
            "condition": "greedy",
            "success": published_row["greedy"],
            "structure": published_row["struct_greedy"],
        }
        yield from samples(
            base_row | {"condition": "bare"},
            count,
            success=published_row["cov"],
            structure=published_row["struct_cov"],
        )


@reader
def fills(lab: Lab, substrate: Substrate | None = None) -> Iterator[Row]:
    for published_row, base_row, _ in _read_rows(lab, substrate):
        yield base_row | {"condition": "true_fill", "success": published_row["oracle"]}
        yield from (
            base_row | {"condition": f"random_fill_{skeleton_count}", "success": success}
            for skeleton_count, success in published_row["rand"].items()
        )
        if substrate:
            yield base_row | {
                "condition": "brute",
                "success": published_row["brute_deploy"],
                "covered": published_row["brute_cov"],
            }


def namings() -> list[Row]:
    """The write-up reports this arm, but its records were not published."""
    return []
