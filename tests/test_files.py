"""Files as people have them give the clean file's result, or a message that settles the doubt."""

import csv
import datetime
import gzip
import io
import json
import lzma
import mailbox
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from pyarrow import parquet

from filter.state import open_state
from tests.support import SMALL, cli, small, traffic

START = datetime.datetime(2024, 3, 4, 9, 30)
HEADER = ["id", "time", "card", "note", "amount", "label"]
ROWS = [
    [
        f"00{n}",
        START + datetime.timedelta(hours=5 * n, seconds=n),
        f"0{n % 7}",
        'Café, "to go"',
        211.5 * n + 3.25,
        n % 5 // 4,
    ]
    for n in range(60)
]
OPTIONS = [word for pair in SMALL.items() for word in ("--set", "=".join(pair))]


def table(time=str, amount=str, header=HEADER, rows=ROWS, **dialect):
    text = io.StringIO()
    spelled = [
        [id, time(when), card, note, amount(sum), y] for id, when, card, note, sum, y in rows
    ]
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(
        [header] * bool(header) + spelled
    )
    return text.getvalue()


def run(content, *options, name="in.csv"):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return cli("replay", name, "--out", "out.parquet", *OPTIONS, *options)


def verdicts(*given, **named):
    result = run(*given, **named)
    assert result.exit_code == 0, result.output
    return parquet.read_table("out.parquet", columns=["id", "time", "score"]).to_pylist()


def european(amount):
    return f"{amount:,.2f}".translate(str.maketrans(",.", ".,"))


SAME = {
    "semicolons and decimal commas": table(amount=european, delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "dollars": table(amount="${:,.2f}".format),
    "euros": table(amount=lambda n: european(n).replace(".", "\u202f") + " €"),
    "a currency code": table(amount="CHF {:_.2f}".format).replace("_", "'"),
    "a BOM and CRLF": "\ufeff" + table(lineterminator="\r\n"),
    "a title": "Payments, March\n\n" + table(),
    "a padded title": "Payments,,,,,\nAccount,12,,,,\n,,,,,\n" + table(),
    "Excel's hint": "sep=;\n" + table(delimiter=";"),
    "empty rows": table().replace("\n005,", "\n\n,,,,,\n  \n005,") + ",,,,,\n\n",
    "capitals": table(header=[name.upper() for name in HEADER]),
    "padded cells": table().replace(",0", ", 0"),
    "seconds": table(lambda t: int(t.replace(tzinfo=datetime.UTC).timestamp())),
    "milliseconds": table(lambda t: int(t.replace(tzinfo=datetime.UTC).timestamp() * 1000)),
    **{
        spelling: table(lambda t, spelling=spelling: t.strftime(spelling))
        for spelling in (
            *("%d/%m/%Y %H:%M:%S", "%-m/%-d/%y %-I:%M:%S %p", "%d.%m.%Y %H:%M:%S"),
            *("%Y/%m/%d %H:%M:%S", "%d-%b-%Y %H:%M:%S.000", "%B %-d, %Y %-I:%M:%S %p"),
            *("%a, %d %b %Y %H:%M:%S GMT", "%c", "%Y-%m-%d %H:%M:%S UTC", "%Y%m%d%H%M%S"),
        )
    },
    "another zone": table(lambda t: f"{t + datetime.timedelta(hours=2):%b %d %Y %X} GMT+0200"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_clean_files_result(name):
    clean = verdicts(table())
    assert (clean[7]["id"], clean[0]["time"].replace(tzinfo=None)) == ("007", START)
    assert verdicts(SAME[name]) == clean


def as_day_number(time):
    return (time - datetime.datetime(1899, 12, 30)).total_seconds() / 86400


WHOLE = [[*row[:4], 1000 + 50 * n, row[5]] for n, row in enumerate(ROWS)]
DOUBTFUL = {
    "--dates day-first": (table(lambda t: f"{t:%d/%m/%Y %X}", rows=ROWS[:30]), ROWS[:30]),
    "--dates month-first": (table(lambda t: f"{t:%m/%d/%Y %X}", rows=ROWS[:30]), ROWS[:30]),
    "--dates spreadsheet": (table(as_day_number), ROWS),
    "--decimal .": (table(amount="{:,}".format, rows=WHOLE), WHOLE),
    "--encoding cp1252": (table().encode("cp1252"), ROWS),
    "--encoding utf-16": (table(delimiter="\t").encode("utf-16"), ROWS),
    "--order sort": (table(rows=ROWS[::-1]), ROWS),
}


@pytest.mark.parametrize("option", DOUBTFUL)
def test_a_doubt_names_the_option_that_settles_it(option):
    content, rows = DOUBTFUL[option]
    refused = run(content)
    assert (refused.exit_code, option in " ".join(refused.stderr.split())) == (2, True)
    assert verdicts(content, *option.split()) == verdicts(table(rows=rows))


def test_a_doubt_is_settled_by_the_end_of_a_long_file():
    rows = ["03/04/2024;1.234;" + "x" * 5000] * 300 + ["25/04/2024;7,5;x"]
    verdicts("\n".join(["time;amount;ignore", *rows]))
    found = parquet.read_table("out.parquet").to_pylist()
    assert found[0]["time"].month == 4
    assert found[0]["priority"] == pytest.approx(1234 * found[0]["score"])


@pytest.mark.parametrize(
    ("cell", "amount"),
    [
        ("(1,234.50)", 1234.5),
        ("-$5", 5),
        ("$-5.5", 5.5),
        ("1.234", 1.234),
        ("1,23,456.5", 123456.5),
    ],
)
def test_amounts(cell, amount):
    verdicts(f'id,amount\n1,"{cell}"\n')
    (found,) = parquet.read_table("out.parquet").to_pylist()
    assert found["priority"] == pytest.approx(amount * found["score"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("time,x\n12:30,1\n", "line 2, column time: '12:30' is not a time"),
        ("time,x\n1 Mar 2024 10:00 CST,1\n", "is not a time"),
        ("time,x\n25/03/2024,1\n03/26/2024,1\n", "line 3, column time"),
        ('amount,x\n"1,2,3",1\n', "'1,2,3' is not a number"),
        (table() + "Total,,,,99,\n", "line 62: a row of totals"),
        ("ham\tSee you\nspam\tYou won\nham\tOK\n", "--map label=1"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_named(content, cause):
    result = run(content)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.output


def test_jitter_and_a_few_wrong_dates_are_no_disorder():
    rows = [[*row] for row in ROWS]
    rows[20][1], rows[40][1] = datetime.datetime(1970, 1, 1), datetime.datetime(2090, 1, 1)
    rows[30], rows[31] = rows[31], rows[30]
    assert [verdict["id"] for verdict in verdicts(table(rows=rows))] == [row[0] for row in rows]


def test_a_file_without_a_header_an_ending_or_quoting():
    lines = [f"{'spam' if e['label'] else 'ham'}\t{e['text']}" for e in traffic("message", 50)]
    lines[3], lines[9] = 'ham\t"Hello" he said', 'ham\t"An open quote'
    options = ["--map", "label=1", "--map", "text=2"]
    assert len(verdicts("\n".join(lines), *options, name="Collection")) == 50


def test_other_formats_give_the_csv_files_result():
    clean, book = verdicts(table()), openpyxl.Workbook()
    for row in (["Payments"], [], HEADER, *ROWS):
        book.active.append(row)
    book.save("in.xlsx")
    assert verdicts(None, name="in.xlsx") == clean
    book.create_sheet("Notes").append(["none"])
    book.save("in.xlsx")
    assert "--sheet: Sheet, Notes" in run(None, name="in.xlsx").stderr
    assert verdicts(None, "--sheet", "Sheet", name="in.xlsx") == clean

    objects = [dict(zip(HEADER, row, strict=True)) | {"amount": f"${row[4]:,}"} for row in ROWS]
    assert verdicts(json.dumps(objects, default=str, indent=1), name="in.json") == clean
    assert verdicts(gzip.compress(table().encode()), name="in.txt.gz") == clean
    assert verdicts(lzma.compress(table().encode()), name="in.csv.xz") == clean
    for piped in (table(), "\n".join(json.dumps(own, default=str) for own in objects)):
        command = [sys.executable, "-m", "filter", "replay", "-", "--out", "piped.parquet"]
        subprocess.run([*command, *OPTIONS], input=piped.encode(), check=True)
        assert parquet.read_table("piped.parquet", columns=list(clean[0])).to_pylist() == clean


def test_mail_in_any_kind_of_box_gives_one_result():
    Path("box").mkdir()
    boxes = {
        name: (mailbox.mbox(f"{name}.mbox"), mailbox.Maildir(f"box/{name}"))
        for name in ("Spam", "Inbox")
    }
    for number, event in enumerate(traffic("message", 80)):
        name, when = "Spam" if event["label"] else "Inbox", ROWS[0][1] + datetime.timedelta(number)
        head = f"Date: {when:%a, %d %b %Y %X} +0000\nContent-Type: text/plain; charset=koi8-r\n\n"
        source = f"{head}{event['text']} привет\n".encode("koi8-r")
        for box in boxes[name]:
            box.add(source)
        Path("emls", name).mkdir(parents=True, exist_ok=True)
        Path("emls", name, f"Not spam {number}.eml").write_bytes(source)
    for box, _ in boxes.values():
        box.close()

    def scores(*paths):
        return [verdict["score"] for verdict in verdicts(None, *paths[1:], name=paths[0])]

    expected = scores("emls")
    assert (len(expected), max(expected) > 0.9) == (80, True)
    archives = [shutil.make_archive("mail", kind, "emls") for kind in ("zip", "xztar")]
    for paths in (["Spam.mbox", "Inbox.mbox"], ["box"], *zip(archives, strict=True)):
        assert scores(*paths) == expected
    run(None, "--state", "state", name="emls")
    with open_state(Path("state"), small()) as state:
        first = state.engine.streams["messages"].ledger.bodies.take(np.arange(1))
    assert dict(first.events.fields(0, 500))["mail.body"].endswith("привет\n")


def test_an_index_gives_mails_their_labels_and_order():
    Path("corpus/data").mkdir(parents=True)
    for name in "ab":
        Path("corpus/data", name).write_text("Subject: hello\n\nthere")
    Path("corpus/index").write_text("spam data/b\nham data/a\n")
    assert [verdict["id"] for verdict in verdicts(None, name="corpus")] == ["b", "a"]
    Path("outside").write_text("private")
    Path("corpus/index").write_text("spam ../outside\n")
    assert "the index, line 1" in run(None, name="corpus").stderr
