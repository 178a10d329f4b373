"""How often a CSV file in a legacy encoding is read correctly, refused or misread.

python -m tests.benchmarks.legacy_encodings DIRECTORY

The sentences come from the gettext catalogs under DIRECTORY, such as Django's, and from GSM8K.
"""

import argparse
import gettext
import json
import random
from collections import Counter, defaultdict
from pathlib import Path

from depthwall.errors import DepthwallError
from prereg.datasets.decoding import decode_text
from tests.support.shared import shared

# The Windows, DOS and Macintosh code pages of each language, which are Excel's three legacy CSV formats.
ENCODINGS_BY_LANGUAGES = {
    "en de fr es pt it nl sv da nb fi": ("cp1252", "cp850", "cp437", "mac_roman"),
    "pl cs hu sk sl hr": ("cp1250", "cp852", "mac_latin2"),
    "ru uk bg": ("cp1251", "cp866", "mac_cyrillic"),
    "el": ("cp1253", "cp737", "mac_greek"),
    "tr": ("cp1254", "cp857", "mac_turkish"),
    "he": ("cp1255", "cp862"),
    "ar": ("cp1256", "cp720"),
    "lt lv et": ("cp1257", "cp775"),
    "th": ("cp874",),
    "ja": ("cp932",),
    "ko": ("cp949",),
    "zh_Hans": ("gbk",),
    "zh_Hant": ("cp950",),
}
ROW_COUNTS, FILES_PER_SIZE = (5, 20, 100), 10


def load_sentences(directory, language):
    if language == "en":
        lines = shared("benchmarks/gsm8k-test.jsonl").read_text().splitlines()
        return [json.loads(line)["question"] for line in lines]
    sentences = set()
    for path in directory.glob(f"**/{language}/LC_MESSAGES/*.mo"):
        with path.open("rb") as file:
            sentences.update(gettext.GNUTranslations(file)._catalog.values())
    return sorted(text for text in sentences if len(text) > 12 and not set(text) & set("%<\n"))


def generate_files(sentences, encoding, generator):
    """Yield the row count and text of each file that has a non-ASCII character."""
    encodable = [text for text in sentences if text.encode(encoding, "ignore").decode(encoding) == text]
    for row_count in ROW_COUNTS * FILES_PER_SIZE:
        rows = generator.sample(encodable, min(row_count, len(encodable)))
        text = "question,answer\r\n" + "".join(f'"{row}",{generator.randrange(100)}\r\n' for row in rows)
        if not text.isascii():
            yield row_count, text


def classify_result(text, encoding):
    try:
        return "correct" if decode_text(text.encode(encoding), "items.csv") == text else "misread"
    except DepthwallError:
        return "refused"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    generator, counts = random.Random(arguments.seed), defaultdict(Counter)
    for languages, encodings in ENCODINGS_BY_LANGUAGES.items():
        for language in languages.split():
            sentences = load_sentences(arguments.directory, language)
            for encoding in encodings:
                group = "Windows-1252" if encoding == "cp1252" else "other"
                for row_count, text in generate_files(sentences, encoding, generator):
                    counts[group, row_count][classify_result(text, encoding)] += 1
    for (group, row_count), results in sorted(counts.items()):
        print(f"{group:13}{row_count:4} rows  {dict(sorted(results.items()))}")


if __name__ == "__main__":
    main()
