"""A lock that is never held in a forked child, where no thread would be left to release it."""

import os
from threading import Lock


def create_fork_safe_lock() -> Lock:
    """A fork waits until the lock is free. It lasts as long as the process, so make it at module level."""
    lock = Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
