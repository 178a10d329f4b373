"""Checks a report against its study: the lock, the timestamps, each verdict and each record.

`StudyVerifier` runs the checks. Each one raises `MismatchError`, or adds to the `VerificationResult` what it
checked or could not check.
"""
