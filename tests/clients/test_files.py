"""Files as other programs write them, and as they read ours."""

import csv
import io
import itertools
import json
import random
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pytest
import requests
import xlwt
from harness import servers, weir

NAMES = ["code", "name", "amount", "day"]
ROWS = [
    ["007", "Zoë, Ltd", 1234.5, date(2026, 4, 3)],
    ["120", 'the "x"', -0.25, date(2026, 1, 25)],
    ["031", None, None, None],
]
EXPECTED = [
    ("007", "Zoë, Ltd", Decimal("1234.5"), "2026-04-03"),
    ("120", 'the "x"', Decimal("-0.25"), "2026-01-25"),
    ("031", None, None, None),
]
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    project = tmp_path_factory.mktemp("files")
    (project / "data").mkdir()
    (project / "connections.json").write_text('{"lake": "file://data"}')
    with weir.serve(project) as server:
        server.project = project
        yield server


def table(lake, extension, content, options=""):
    name = f"f{next(NUMBERS)}"
    (lake.project / "data" / f"{name}.{extension}").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    if options:
        lake.rest(f"CREATE TABLE {name} WITH (location = 'data/{name}.{extension}', {options})")
    return name if options else f"lake.{name}"


def read(lake, *file):
    return lake.rest(f"SELECT code, name, amount, day FROM {table(lake, *file)}")


def saved(book):
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def download(lake, sql, format, **headers):
    reply = requests.post(f"http://{lake.http}/v1/query?format={format}", json={"query": sql}, headers=headers)
    assert reply.ok, reply.text
    return reply.content


def test_every_mix_of_spellings_gives_the_clean_table(lake):
    choose = random.Random(1).choice
    for _ in range(80):
        separator, out = choose(",;\t|"), io.StringIO()
        writer = csv.writer(out, delimiter=separator, lineterminator=choose(["\n", "\r\n", "\r"]))
        number = choose([str, "{:,}".format, lambda n: f"{n:,}".translate(str.maketrans(",.", ".,"))])
        spelling, padding = (
            choose(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d-%b-%y", "%B %d, %Y"]),
            choose([[], [""]]),
        )
        writer.writerows(
            choose([[], [["Sales"]], [["Sales", "", "", ""], []], [["Period:", "2026"], ["", "", "", ""]]])
        )
        writer.writerow([choose(["{}", " {} "]).format(name) for name in NAMES] + padding)
        for code, name, amount, day in ROWS:
            writer.writerow([code, name, amount and number(amount), day and day.strftime(spelling), *padding])
            writer.writerows(choose([[], [], [[]], [[""] * 4]]))
        content = out.getvalue().encode(choose(["utf-8", "utf-8-sig", "utf-16"]))
        assert read(lake, "csv", content) == EXPECTED, content


def test_another_encoding_is_named_and_an_option_settles_it(lake):
    content = "name\nZoë €\n".encode("cp1252")
    with pytest.raises(RuntimeError, match=r"line 2: the text is not UTF-8.*encoding"):
        lake.rest(f"FROM {table(lake, 'csv', content)}")
    assert lake.rest("FROM " + table(lake, "csv", content, "encoding = 'windows-1252'")) == [("Zoë €",)]
    url = f"http://{lake.http}/v1/tables/sent/rows"
    assert requests.post(url, content, headers={"content-type": "text/csv; charset=windows-1252"}).ok
    assert requests.post(f"{url}?format=csv&encoding=latin-1", content).ok
    assert "encodng" in requests.post(f"{url}?format=csv&encodng=x", content).text
    (lake.project / "own.csv").write_bytes(content)
    for target in [["--project", lake.project], ["--server", lake.http]]:
        servers.run(weir.binary(), "load", "sent", lake.project / "own.csv", "--encoding", "cp1252", *target)
    assert lake.rest("FROM sent") == [("Zoë €",)] * 4


def test_a_large_file_is_cut_only_between_rows_and_a_late_value_sets_its_type(lake):
    draw = random.Random(2)
    texts = ["".join(draw.choices('ab,"\n\r ', k=draw.randrange(1, 200))) + "." for _ in range(25_000)]
    lines = [f'{i},{i % 9}" disk,"{text.replace(chr(34), chr(34) * 2)}",{i}' for i, text in enumerate(texts)]
    name = table(lake, "csv", "id,size,text,late\n" + "\n".join(lines) + ".5")
    assert [row[0] for row in lake.rest(f"SELECT text FROM {name} ORDER BY id")] == texts
    assert lake.rest(f"SELECT max(late), min(size) FROM {name}") == [(Decimal("24999.5"), '0" disk')]


def test_the_files_of_a_folder_may_differ_in_columns_case_and_spelling(lake):
    folder = lake.project / "data" / "mixed"
    folder.mkdir()
    (folder / "a.csv").write_text("id,amount\n1,1.5\n")
    (folder / "b.csv").write_text("Amount;note;ID\n2,5;x;2\n")
    (folder / "empty.csv").write_text("")
    (folder / "notes.xlsx").write_text("")
    assert lake.rest("FROM lake.mixed ORDER BY id") == [(1, Decimal("1.5"), None), (2, Decimal("2.5"), "x")]


def test_workbooks_give_the_clean_table(lake):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Sales")
    sheet["C1"], sheet["XFD900"] = "Sales of 2026", None
    for row in [[], NAMES, ROWS[0], [], *ROWS[1:]]:
        sheet.append([None, None, *row])
    other = book.create_sheet("Other")
    for row in [
        ["at", "ok", "ratio", "european"],
        [datetime(2026, 4, 3, 7, 8, 9), True, 1.234, "2,5"],
        [date(2026, 4, 4), False, "#N/A", "1.000"],
    ]:
        other.append(row)
    assert read(lake, "xlsx", saved(book)) == EXPECTED
    assert lake.rest("FROM " + table(lake, "xlsx", saved(book), "sheet = 'other'")) == [
        ("2026-04-03T07:08:09", True, Decimal("1.234"), Decimal("2.5")),
        ("2026-04-04T00:00:00", False, None, 1000),
    ]
    with pytest.raises(RuntimeError, match=r"unknown sheet x.*Sales, Other"):
        table(lake, "xlsx", saved(book), "sheet = 'x'")

    old = xlwt.Workbook()
    sheet, day = old.add_sheet("s"), xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for (row, values), column in itertools.product(enumerate([NAMES, *ROWS]), range(4)):
        sheet.write(row, column, values[column], day if isinstance(values[column], date) else xlwt.XFStyle())
    assert read(lake, "xls", saved(old)) == EXPECTED


def test_json_xml_arrow_and_orc_give_the_clean_table(lake):
    records = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
    assert read(lake, "json", json.dumps(records, default=str, indent=2)) == EXPECTED
    assert (
        read(lake, "json", json.dumps({"meta": 1, "data": {"items": records}}, default=str), "records = 'data.items'")
        == EXPECTED
    )
    xml = """<?xml version="1.0"?><export xmlns="urn:x"><made>today</made><sales>
        <sale code="007"><name>Zo&#235;, Ltd</name><amount>1234.50</amount><day>2026-04-03</day></sale>
        <sale code="120"><day>2026-01-25</day><name><![CDATA[the "x"]]></name><amount> -0.25 </amount></sale>
        <sale code="031"><name/></sale></sales></export>"""
    assert read(lake, "xml", xml) == EXPECTED
    for extension, write in [("arrow", pa.feather.write_feather), ("orc", pa.orc.write_table)]:
        out = io.BytesIO()
        write(pa.Table.from_pylist(records), out)
        assert read(lake, extension, out.getvalue()) == EXPECTED
        assert (
            requests.post(f"http://{lake.http}/v1/tables/{extension}/rows?format={extension}", out.getvalue()).json()[
                "rows"
            ]
            == 3
        )


def test_uneven_json_and_xml_keep_their_values(lake):
    uneven = table(lake, "jsonl", '{"id": 1, "v": {"a": 1.10}, "e": {}}\n{"id": 2, "v": [1]}\n{"id": 3, "v": null}')
    assert lake.rest(f"SELECT v, e FROM {uneven}") == [('{"a": 1.10}', "{}"), ("[1]", None), (None, None)]
    assert lake.rest(f"SELECT sum(value) FROM {table(lake, 'json', '[1, 2]')}") == [(3,)]
    nested = table(
        lake, "xml", '<r><o id="1"><tag>a</tag><tag>b</tag><p unit="kg">2</p></o><o id="2"><tag>c</tag></o></r>'
    )
    assert lake.rest(f"FROM {nested}") == [(1, ["a", "b"], {"unit": "kg", "text": 2}), (2, ["c"], None)]


@pytest.mark.parametrize("extension", ["xlsx", "xml", "orc", "arrow", "json"])
def test_a_damaged_file_is_an_error_that_names_it(lake, extension):
    for content in [b"PK\x03\x04" + bytes(range(200)), b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', b"<a><b>"]:
        with pytest.raises(RuntimeError, match=rf"invalid_value.*f\d+\.{extension}"):
            lake.rest(f"FROM {table(lake, extension, content)}")


def test_our_csv_reads_back_the_same(lake):
    rows = "VALUES (1, '', '123', 'true', 1.5), (2, NULL, '4', 'NA', NULL), (3, ' a,\"b\"\n', NULL, 'false', -2.0)"
    assert lake.rest(f"FROM {table(lake, 'csv', download(lake, rows, 'csv'))}") == lake.rest(rows)


def test_no_text_becomes_a_formula_in_a_spreadsheet(lake):
    sql = """SELECT '=1+1' AS "@name", '007' AS code, -5 AS n, 9007199254740993 AS large, 1.25 AS price, true AS ok,
        DATE '2026-04-03' AS day, TIMESTAMP '2026-04-03 07:08:09' AS at, NULL AS nothing, 'a;=b' AS split"""
    head, row = openpyxl.load_workbook(io.BytesIO(download(lake, sql, "xlsx"))).active.rows
    day, at = datetime(2026, 4, 3), datetime(2026, 4, 3, 7, 8, 9)
    assert [cell.value for cell in row] == ["=1+1", "007", -5, "9007199254740993", 1.25, True, day, at, None, "a;=b"]
    assert (head[0].data_type, row[0].data_type) == ("s", "s")
    for content in [download(lake, sql, "excel-csv"), download(lake, sql, "csv", **{"sec-fetch-mode": "navigate"})]:
        head, row = csv.reader(io.StringIO(content.decode("utf-8-sig")))
        assert (head[0], row[:3], row[-1]) == ("'@name", ["'=1+1", "007", "-5"], "a;'=b")


@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_that_claims_a_huge_length_is_refused(lake, new_writer):
    rows, out = pa.table({"x": range(12345)}), io.BytesIO()
    with new_writer(out, rows.schema) as writer:
        writer.write(rows)
    content = out.getvalue().replace((8 * 12345).to_bytes(8, "little"), (2**60).to_bytes(8, "little"))
    with pytest.raises(RuntimeError, match="past its end"):
        lake.rest(f"FROM {table(lake, 'arrow', content)}")


def test_a_row_of_totals_and_a_cover_sheet_are_named_and_an_option_settles_each(lake):
    content = "item,n,note\na,1,x\nb,#DIV/0!,\nc,2,\nTotal:,3,\n\n"
    with pytest.raises(RuntimeError, match=r"line 5: the last row looks like the totals.*skip_totals"):
        lake.rest(f"FROM {table(lake, 'csv', content)}")
    for skips, total in [("true", 3), ("false", 6)]:
        assert lake.rest(f"SELECT sum(n) FROM {table(lake, 'csv', content, f'skip_totals = {skips}')}") == [(total,)]
    assert len(lake.rest("FROM " + table(lake, "csv", "firm,n,country\nShell,1,UK\nTotal,2,France"))) == 2

    book = openpyxl.Workbook()
    book.active.append(["Exported today"])
    sheet = book.create_sheet("Sales")
    for row in [NAMES, *ROWS]:
        sheet.append(row)
    with pytest.raises(RuntimeError, match="only a cover for the sheet Sales"):
        read(lake, "xlsx", saved(book))
    assert read(lake, "xlsx", saved(book), "sheet = 'Sales'") == EXPECTED
