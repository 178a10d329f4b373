"""A finished run: finding what goes with its report, reading its replies, and handing it on in one file."""
