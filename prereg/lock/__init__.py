"""Pre-registration: the lock file, the checks of a study against it, and the run log."""
