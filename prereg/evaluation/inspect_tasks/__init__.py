"""`lab.run_inspect_task`. Inspect is an optional dependency, so these modules are imported on first use."""
