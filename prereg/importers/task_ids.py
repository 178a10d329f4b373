"""Keeps task ids distinct across lm-evaluation-harness files, each of which numbers its documents from 0."""

from dataclasses import replace

from prereg.importers import ImportedResults


def qualify_task_ids(results: ImportedResults) -> ImportedResults:
    """Prefix each task id with the results' namespace, as in `mmlu_anatomy/0`."""
    prefix = f"{results.namespace}/"
    return replace(
        results,
        rows=[row | {"task": prefix + row["task"]} for row in results.rows],
        fingerprints={prefix + task: fingerprint for task, fingerprint in results.fingerprints.items()},
        prompt_hashes={prefix + task: prompt_hash for task, prompt_hash in results.prompt_hashes.items()},
        namespace=None,
    )


class TaskIdRegistry:
    """Tracks the unqualified task ids that one evidence has imported."""

    def __init__(self) -> None:
        self._namespaces: set[str] = set()
        self._fingerprints: dict[str, str] = {}

    def disambiguate_ids(self, results: ImportedResults) -> ImportedResults:
        """Qualify the ids of `results` if another namespace already uses them for different questions."""
        if results.namespace is None:
            return results
        shared_ids = results.fingerprints.keys() & self._fingerprints.keys()
        has_conflict = any(results.fingerprints[task] != self._fingerprints[task] for task in shared_ids)
        if has_conflict and results.namespace not in self._namespaces:
            return qualify_task_ids(results)
        self._namespaces.add(results.namespace)
        self._fingerprints = results.fingerprints | self._fingerprints
        return results
