"""The built-in studies, a folder each. Nothing imports them."""
