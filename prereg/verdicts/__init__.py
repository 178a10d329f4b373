"""Recording what a rule asserts, and deciding its verdict."""
