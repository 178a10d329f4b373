"""One run of some studies, from cases to findings to a report. The plugin drives it."""
