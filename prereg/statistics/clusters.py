"""Clusters: groups of tasks that are not independent, and so form one sampling unit.

Interval methods are applied to the clusters' means or jackknife pseudo-values, so point estimates do not
change. `spearman` and `likelihood_ratio_p` assume that the tasks of a cluster agree completely.
"""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from prereg.statistics.column_store import Indices, factorize_values

type ClusterLabels = NDArray[Any]
"""One label per task. None means that the task is a cluster by itself."""


def merge_cluster_labels(task_indices: Indices, labels: NDArray[Any], task_count: int) -> ClusterLabels:
    """Reduce (task, label) pairs to one label per task, joining clusters that share a task."""
    has_label = np.not_equal(labels, None)  # type: ignore[call-overload]
    task_indices, labels = task_indices[has_label], labels[has_label]
    merged_labels = np.full(task_count, None, object)
    merged_labels[task_indices] = labels
    if (merged_labels[task_indices] == labels).all():
        return merged_labels
    label_nodes = task_count + factorize_values(labels.tolist())
    node_count = int(label_nodes.max()) + 1
    graph = scipy.sparse.coo_array((np.ones(len(labels)), (task_indices, label_nodes)), (node_count,) * 2)
    components = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    component_labels = np.full(node_count, None, object)
    component_labels[components[label_nodes]] = labels
    return np.asarray(component_labels[components[:task_count]])


def compute_cluster_indices(labels: ClusterLabels) -> Indices:
    """Number the clusters in order of appearance, and return the number of each task's cluster."""
    return factorize_values(
        [(index,) if label is None else label for index, label in enumerate(labels.tolist())]
    )
