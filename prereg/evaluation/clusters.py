"""Finds the items that are not independent because their prompts are identical.

A control condition that gives all items the same prompt is ignored, if another condition distinguishes
them.
"""

from collections.abc import Mapping, Sequence

from prereg.statistics.records import Row


def merge_duplicate_prompts(rows: list[Row], prompt_hashes: Mapping[str, Mapping[str, str]]) -> list[Row]:
    """Put tasks that share a prompt in one cluster, together with their declared clusters.

    Args:
        rows: The records of one evidence function.
        prompt_hashes: For each condition, the hash of each task's first prompt.

    Returns:
        The rows with a `cluster` column, or `rows` itself if no two tasks share a prompt.
    """
    groups = _find_duplicate_groups(prompt_hashes)
    if not groups:
        return rows
    # Declared clusters and tasks are nodes of one disjoint-set forest.
    declared_clusters = {
        str(row.get("task")): row["cluster"] for row in rows if row.get("cluster") is not None
    }
    parents: dict[str, str] = {}
    cluster_names = set(map(str, declared_clusters.values()))

    def find_root(task: str) -> str:
        node = str(declared_clusters.get(task, f"task {task}" if task in cluster_names else task))
        while (parent := parents.get(node, node)) != node:
            parents[node] = parents.get(parent, parent)
            node = parents[node]
        return node

    for first_task, *other_tasks in groups:
        for task in other_tasks:
            parents[find_root(task)] = find_root(first_task)
    return [row | {"cluster": find_root(str(row.get("task")))} for row in rows]


def _find_duplicate_groups(prompt_hashes: Mapping[str, Mapping[str, str]]) -> Sequence[list[str]]:
    # A control that shows every item the same prompt says nothing about which items are duplicates.
    conditions = [hashes for hashes in prompt_hashes.values() if len(set(hashes.values())) > 1]
    groups: dict[tuple[int, str], list[str]] = {}
    for index, hashes in enumerate(conditions or prompt_hashes.values()):
        for task, prompt_hash in hashes.items():
            groups.setdefault((index, prompt_hash), []).append(task)
    return [tasks for tasks in groups.values() if len(tasks) > 1]
