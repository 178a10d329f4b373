"""Unique file names and anchors, derived from arbitrary text."""

import re

MAX_SLUG_LENGTH = 60


class SlugRegistry:
    def __init__(self, *reserved_slugs: str) -> None:
        self._used_slugs = set(reserved_slugs)

    def create_slug(self, text: str) -> str:
        """Return an unused name that is safe in a path and in a URL."""
        stem = re.sub(r"[^a-z0-9]+", "-", text.lower())[:MAX_SLUG_LENGTH].strip("-") or "untitled"
        slug, suffix = stem, 1
        while slug in self._used_slugs:
            suffix += 1
            slug = f"{stem}-{suffix}"
        self._used_slugs.add(slug)
        return slug
