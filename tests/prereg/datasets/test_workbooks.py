"""Items from spreadsheet workbooks."""

import struct
import zipfile

import openpyxl
import pytest

from depthwall.errors import DepthwallError
from prereg import scorers
from prereg.datasets.items import read_items
from prereg.datasets.prompts import render_prompt
from tests.prereg.datasets.test_items import snapshot_items


def test_workbook_gives_same_items_as_its_csv_export(read_file, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["Sums"], [], ["passage", "answer", "ok"], ["Zoë", 5, True], [None, 0.1 + 0.2, False]]:
        workbook.active.append(row)
    workbook.active.merge_cells("A1:C1")
    workbook.active.merge_cells("A4:A5")
    workbook.create_sheet("Read me", 0).append(["One item per row."])
    workbook.create_sheet("Empty")
    workbook.save(tmp_path / "a.xlsx")
    assert snapshot_items(read_items(tmp_path / "a.xlsx")) == snapshot_items(
        read_file("passage,answer,ok\nZoë,5,TRUE\nZoë,0.3,FALSE\n")
    )

    workbook.create_sheet("Old").append(["passage", "answer"])
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(DepthwallError, match=r"2 visible sheets with data \('Sheet', 'Old'\)"):
        read_items(tmp_path / "a.xlsx")


def write_ods(path, rows, cell_attributes=""):
    attributes = f'office:value-type="string" {cell_attributes}'
    cell = f"<table:table-cell {attributes}><text:p>{{}}</text:p></table:table-cell>"
    content = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Sums">{content}</table:table>')


def write_xlsb(path, rows):
    """Write one sheet of text and numbers in Excel's binary format, MS-XLSB."""

    def pack_record(record_type, payload=b""):
        header = [record_type] if record_type < 0x80 else [record_type & 0x7F | 0x80, record_type >> 7]
        return bytes([*header, len(payload)]) + payload

    def pack_text(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    cells = b""
    for row_index, row in enumerate(rows):
        cells += pack_record(0, struct.pack("<I13x", row_index))
        for column_index, cell in enumerate(row):
            record_type, value = (6, pack_text(cell)) if type(cell) is str else (5, struct.pack("<d", cell))
            cells += pack_record(record_type, struct.pack("<I4x", column_index) + value)
    dimensions = pack_record(148, struct.pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1))
    sheet_entry = pack_record(156, struct.pack("<II", 0, 1) + pack_text("rId1") + pack_text("Sums"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.bin", sheet_entry + pack_record(144) + pack_record(132))
        archive.writestr(
            "xl/_rels/workbook.bin.rels", '<Relationship Id="rId1" Target="worksheets/sheet1.bin"/>'
        )
        archive.writestr(
            "xl/worksheets/sheet1.bin",
            dimensions + pack_record(145) + cells + pack_record(146) + pack_record(130),
        )


def write_xlsx(path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(path)


@pytest.mark.parametrize(
    ("name", "write_workbook"), [("a.ods", write_ods), ("a.xlsb", write_xlsb), ("a.xlsm", write_xlsx)]
)
def test_workbook_format_gives_same_items_as_csv(read_file, tmp_path, name, write_workbook):
    write_workbook(tmp_path / name, [["question", "answer"], ["What is 2 \u00d7 2.5?", 5]])
    assert snapshot_items(read_items(tmp_path / name)) == snapshot_items(
        read_file("question,answer\nWhat is 2 \u00d7 2.5?,5\n")
    )


def test_rejects_ods_cell_merged_across_rows(tmp_path):
    write_ods(tmp_path / "a.ods", [["question"], ["Why?"]], 'table:number-rows-spanned="1"')
    assert len(read_items(tmp_path / "a.ods")) == 1
    write_ods(tmp_path / "a.ods", [["question"], ["Why?"]], 'table:number-rows-spanned="12"')
    with pytest.raises(DepthwallError, match=r"merged across rows.*save it as XLSX"):
        read_items(tmp_path / "a.ods")


def test_workbook_error_cell_is_named_in_prompt_and_key_errors(tmp_path):
    write_xlsx(tmp_path / "a.xlsx", [["question", "answer"], ["#REF!", "#DIV/0!"]])
    [item] = read_items(tmp_path / "a.xlsx")
    with pytest.raises(DepthwallError, match=r"spreadsheet error.*#REF!"):
        render_prompt("{question}", item)
    with pytest.raises(DepthwallError, match="#DIV/0! is a spreadsheet error"):
        scorers.number("answer")(item, "1")
