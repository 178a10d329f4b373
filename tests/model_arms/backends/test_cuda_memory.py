"""The CUDA runner's page accounting, which needs no GPU."""

import pytest
import torch

from model_arms.backends.transformers.cuda_memory import PAGE_SLOTS, PagedCache, TensorPool


def test_fork_shares_pages_that_its_source_has_not_filled_yet():
    source = PagedCache(TensorPool(4, torch.device("cpu")))
    fork = source.fork(2 * PAGE_SLOTS)
    for cache in (source, fork):
        cache.allocate_slots(2 * PAGE_SLOTS + 1)
    assert (source.pages, fork.pages) == ([1, 2, 3], [1, 2, 4])


def test_page_is_reused_only_after_every_fork_is_dropped():
    pool = TensorPool(1, torch.device("cpu"))
    fork = PagedCache(pool).fork(PAGE_SLOTS)
    with pytest.raises(torch.OutOfMemoryError, match="capacity=1"):
        pool.allocate_index()
    del fork
    assert pool.allocate_index() == 1
