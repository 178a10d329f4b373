"""Decodes a text file. A legacy encoding is not recorded in the file, so an ambiguous one is an error."""

import re

from depthwall.errors import DepthwallError

# No spreadsheet writes these, and an ASCII file may contain their escape sequences.
_SEVEN_BIT_ENCODINGS = ("utf-7", "hz", "iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext", "iso2022_kr")
# `python -m tests.benchmarks.legacy_encodings` measures the effect of these thresholds.
_MIN_CONFIDENCE, _MIN_RATIO, _TIE_MARGIN = 0.1, 0.6, 0.01

_LOWER, _UPPER = "ß-ïñ-öø-üœ", "À-ÏÑ-ÖØ-ÜŒ"
_LETTER = f"[a-zA-Z{_LOWER}{_UPPER}]"
_MISPLACED_CHARACTER = re.compile(
    rf"""(?=[^\0-\x7f]) (?!
        [’–—…·\xa0\xad]
      | (?<!{_LETTER}) [“‘„«»”€£¥¢§©®™°±×÷•‰¼½¾¹²³µºªàåèéÀÅÈÉ] | (?<!\w) [¿¡]
      | [“”«»©®™°¹²³ºª] (?!{_LETTER})
      | (?<={_LETTER}) [{_LOWER}] | (?<=[A-Z{_UPPER}]) [{_UPPER}] (?![a-z]) | (?<!\w) {_LETTER}{{2}}
    )""",  # noqa: RUF001
    re.VERBOSE,
)
"""A non-ASCII character where Western European text does not have it, as in `G”del` or `TateÕs`."""


def decode_text(data: bytes, source: str) -> str:
    """Return the text in the one plausible encoding, or in Excel's Windows-1252 if that ties for first."""
    import chardet

    detections = chardet.detect_all(
        data, ignore_threshold=True, max_bytes=len(data) + 1, exclude_encodings=_SEVEN_BIT_ENCODINGS
    )
    confidences = {detection["encoding"] or "utf-8": detection["confidence"] for detection in detections}
    confidence = max(confidences.values())

    def decode_candidates(min_confidence: float) -> set[str]:
        return {data.decode(name) for name in confidences if confidences[name] >= min_confidence}

    try:
        if confidence >= _MIN_CONFIDENCE and len(texts := decode_candidates(_MIN_RATIO * confidence)) == 1:
            return texts.pop()
        text = data.decode("cp1252", errors="replace")
        if not _MISPLACED_CHARACTER.search(text) and text in decode_candidates(confidence - _TIE_MARGIN):
            return text
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        line_number = len(data[: error.start + 1].splitlines())
        raise DepthwallError(
            f"{source}:{line_number}: the file is not UTF-8, and its encoding is ambiguous; "
            'expected Unicode text. Save it as "CSV UTF-8" or XLSX'
        ) from None
