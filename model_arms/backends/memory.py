"""Decides whether a local model can be loaded while others stay in memory."""

from pathlib import Path

import psutil
import torch

from model_arms.generation.model_source import ModelSource

WEIGHT_SIZE_FACTOR = 3
"""Weights may double when they are converted to float32, and loading needs the stored copy too."""
WORKING_MEMORY_BYTES = 4 << 30
"""For the key-value cache and the activations."""
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


def fits_in_free_memory(source: ModelSource, device: str) -> bool:
    """Return whether the weights fit on `device` with a margin. It is False if their size is unknown."""
    if weights_path := source.fetch_file("model.safetensors"):
        weight_bytes = weights_path.stat().st_size
    else:
        weight_bytes = (
            source.read_json("model.safetensors.index.json").get("metadata", {}).get("total_size", 0)
        )
    return 0 < WEIGHT_SIZE_FACTOR * weight_bytes <= _get_free_bytes(device) - WORKING_MEMORY_BYTES


def _get_free_bytes(device: str) -> int:
    if device.startswith("cuda"):
        return torch.cuda.mem_get_info(device)[0]
    host_bytes = int(psutil.virtual_memory().available)
    try:  # psutil does not see a container's limit
        limit, usage = (
            int((CGROUP_DIRECTORY / name).read_text()) for name in ("memory.max", "memory.current")
        )
    except OSError, ValueError:
        return host_bytes
    return min(host_bytes, limit - usage)
