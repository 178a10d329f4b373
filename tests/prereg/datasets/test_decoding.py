"""A text file gives its original text, or an error. It never gives other text."""

# ruff: noqa: RUF001

import pytest

from depthwall.errors import DepthwallError
from prereg.datasets.decoding import decode_text

ASCII_QUESTIONS = [f"What is {number} plus {number + 7}?" for number in range(50)]


def format_csv(questions):
    return "question,answer\r\n" + "".join(f"{question},1\r\n" for question in questions)


@pytest.mark.parametrize("padding", [[], ASCII_QUESTIONS], ids=["short", "mostly ASCII"])
@pytest.mark.parametrize(
    "questions",
    [
        ["What’s 5 × 3?", "5 – 3?"],
        ["Who said “no”?", "Is ½ > ¼?"],
        ["A café sells 12 crêpes for 6 €."],
        ["Who is Zoë?"],
        ["Wie groß ist die Fläche in m²?", "Wofür steht das Öl?"],
        ["¿Qué año es?", "Is it 5°C in São Paulo?"],
    ],
)
def test_decodes_windows_1252(questions, padding):
    text = format_csv(padding + questions)
    assert decode_text(text.encode("cp1252"), "a.csv") == text


@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("cp932", "日本の首都はどこですか"),
        ("gbk", "中国的首都是哪个城市"),
        ("cp1251", "Какой город является столицей России?"),
        ("utf-16", "Où est le café?"),
        ("utf-8-sig", "Où est le café?"),
        ("utf-8", "Is <meta charset=windows-1252> valid in a café?"),
        ("ascii", "Decode ~{<:Ky2;S{#,NpJ)l6HK!#~} and 1+AGEAYgBj-"),
    ],
)
def test_decodes_unambiguous_encoding(encoding, question):
    text = format_csv([question] * 3)
    assert decode_text(text.encode(encoding), "a.csv") == text


@pytest.mark.parametrize("padding", [[], ASCII_QUESTIONS], ids=["short", "mostly ASCII"])
@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("mac_roman", "What is Tate’s age?"),
        ("mac_roman", "Who is Müller?"),
        ("mac_roman", "Who is Zoë?"),
        ("cp850", "What did Gödel prove?"),
        ("cp850", "Qual é a população de São Paulo?"),
        ("cp437", "Who wrote Les Misérables?"),
        ("cp437", "What is 6 ÷ 2?"),
        ("iso8859-15", "Is 6 € enough?"),
        ("cp1250", "Ile to jest pięć złotych?"),
        ("cp852", "Která hora je nejvyšší?"),
        ("cp1254", "Türkiye'nin başkenti neresidir?"),
        ("cp1257", "Įveskite naująjį slaptažodį"),
        ("cp866", "Какой город является столицей?"),
    ],
)
def test_other_code_page_is_never_misread(encoding, question, padding):
    text = format_csv([*padding, question])
    try:
        assert decode_text(text.encode(encoding), "a.csv") == text
    except DepthwallError as error:
        assert str(error).startswith(f"a.csv:{len(padding) + 2}: the file is not UTF-8")


@pytest.mark.parametrize("question", ["Où est le café?", "What’s next?", "Какой город?"])
def test_rejects_utf8_with_one_windows_1252_line(question):
    data = format_csv([question] * 50).encode() + "Who is Zoë?,1\r\n".encode("cp1252")
    with pytest.raises(DepthwallError, match=r'a.csv:52: .* Save it as "CSV UTF-8"'):
        decode_text(data, "a.csv")
