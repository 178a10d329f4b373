"""What every other package shares: errors, seeds, files and text. It imports none of them."""
