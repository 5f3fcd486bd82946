"""Small files that unpack into huge ones are read or refused, in bounded memory."""

import gzip
import io
import threading
import zipfile

import numpy as np
import openpyxl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt

TABLE = [["item", "worker", "label"], *([item, worker, n] for n, item in enumerate("ab") for worker in "xyz")]
MB = 1_000_000


@pytest.fixture(autouse=True)
def within_a_gigabyte():
    """Fails the test if this process and those that it starts grow by a gigabyte."""
    me, done = psutil.Process(), threading.Event()
    others, sizes = set(me.children()), [me.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            try:
                sizes.append(sum(process.memory_info().rss for process in {me, *me.children()} - others))
            except psutil.NoSuchProcess:
                continue

    watcher = threading.Thread(target=watch)
    watcher.start()
    yield
    done.set()
    watcher.join()
    assert max(sizes) - sizes[0] < 1000 * MB


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def xlsx(stray, on_another_sheet=False):
    book = openpyxl.Workbook()
    for row in TABLE:
        book.active.append(row)
    sheet = book.create_sheet("notes") if on_another_sheet else book.active
    sheet["D1"] = sheet[stray] = " "
    return saved(book)


def xls(n_sheets):
    """Each sheet has a space in the format's last cell."""
    book = xlwt.Workbook()
    for number in range(n_sheets):
        sheet = book.add_sheet(str(number))
        sheet.write(0, 0, "item")
        sheet.write(65_535, 255, " ")
    return saved(book)


def ods(text, n_rows, n_columns):
    cell = f'<table:table-cell table:number-columns-repeated="{n_columns}" office:value-type="string">'
    row = f'<table:table-row table:number-rows-repeated="{n_rows}">{cell}<text:p>{text}</text:p>'
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content><table:table table:name="s">{row}</table:table-cell></table:table-row>'
            "</table:table></office:document-content>",
        )
    return file.getvalue()


def with_shared_string(n_megabytes, n_uses):
    """A workbook whose cells all refer to one long text."""
    rows = '<row><c t="s"><v>0</v></c></row>' * n_uses
    with (
        zipfile.ZipFile(io.BytesIO(xlsx("D2"))) as plain,
        zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name in sorted(set(plain.namelist()) - {"xl/sharedStrings.xml", "xl/worksheets/sheet1.xml"}):
            archive.writestr(name, plain.read(name))
        archive.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{rows}</sheetData></worksheet>")
        with archive.open("xl/sharedStrings.xml", "w") as strings:
            strings.writelines([b"<sst><si><t>", *[b"x" * MB] * n_megabytes, b"</t></si></sst>"])
    return file.getvalue()


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: xlsx("BZ1048576"), id="a far cell"),
        pytest.param(lambda: xlsx("XFD1048576"), id="the last cell"),
        pytest.param(lambda: xls(4), id="xls"),
        pytest.param(lambda: ods("x" * 1000, 100_000, 20), id="repeated cells of ods"),
        pytest.param(lambda: with_shared_string(1, 2000), id="a string that many cells share"),
        pytest.param(lambda: with_shared_string(600, 1), id="one huge string", marks=pytest.mark.slow),
    ],
)
def test_a_small_workbook_that_unpacks_hugely_is_refused(label, make):
    assert label(make()).refused("far more than its size", "CSV")


def test_a_stray_cell_that_costs_little_or_is_on_another_sheet_does_no_harm(label):
    assert set(label(xlsx("F20000")).rows) == {"a", "b"}
    assert set(label(xlsx("BZ1048576", on_another_sheet=True), "--sheet", "Sheet").rows) == {"a", "b"}


@pytest.mark.parametrize("magic", [b"PAR1", b"PK\x03\x04"])
def test_gzip_is_not_unpacked_without_limit(label, magic):
    assert label(gzip.compress(magic) + gzip.compress(bytes(MB)) * 2000).refused("over 256 MB", "gunzip")


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO(), compression="zstd", store_schema=False)
    return file.getvalue()


def test_a_long_text_that_parquet_repeats_is_unpacked_only_if_needed_and_within_a_limit(label):
    long = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int32), ["x" * MB])
    ratings = {"worker": [f"w{n}" for n in range(2000)], "label": [1, 2] * 1000}
    assert set(label(parquet(item=["a"] * 2000, **ratings, prompt=long)).rows) == {"a"}
    assert label(parquet(item=long, **ratings)).refused("too long")


def test_a_huge_row_of_parquet_is_refused(label):
    assert label(parquet(item=["x" * 20 * MB], worker=["w"], label=[1])).refused("rows unpack to more")
