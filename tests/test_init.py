"""`filter init`."""

import csv
import datetime
import tomllib
from pathlib import Path

from tests.support import cli, traffic


def roles(stream):
    return tomllib.loads(Path("filter.toml").read_text())["streams"][stream]["roles"]


def test_roles_are_proposed_leaks_are_left_out_and_the_result_replays():
    with Path("export.csv").open("w", newline="") as file:
        rows = csv.writer(file, delimiter=";")
        rows.writerow(
            [
                *("", "Ref", "Created", "CardNumber", "Shop", "Kind", "Zip code", "Total, gross"),
                *("Items", "Is 3DS", "Chargeback", 'Reason "code"', "Refunded"),
            ]
        )
        for n, event in enumerate(traffic("payment", 4000)):
            when, bad = datetime.datetime.fromtimestamp(event["time"]), event["label"]
            amount = f"{event['amount']:.2f} €".replace(".", ",")
            fields = (event[name] for name in ("card", "merchant", "kind"))
            leaks = "stolen" * (bad and n % 4 > 0), bad * event["amount"]
            rows.writerow(
                [
                    n,
                    event["id"],
                    f"{when:%d.%m.%Y %X}",
                    *fields,
                    f"0{n % 90}",
                    amount,
                    n % 5 + 1,
                    n % 2,
                    "yes" if bad else "no",
                    *leaks,
                ]
            )
    assert cli("init", "export.csv").stdout.count("gives the label away") == 2
    assert roles("transactions") == {
        "id": ["Ref"],
        "time": ["Created"],
        "amount": ["Total, gross"],
        "entity": ["CardNumber", "Shop"],
        "category": ["Kind", "Zip code"],
        "number": ["Items", "Is 3DS"],
        "label": ["Chargeback"],
        "ignore": ["column 1", 'Reason "code"', "Refunded"],
    }
    assert "Labels             4,000" in cli("replay", "export.csv", "--delay", "1h").stdout
    assert "--force" in cli("init", "export.csv").stderr


def test_a_file_without_a_header_gets_numbers_and_keeps_its_encoding():
    lines = (f"{'spam' if e['label'] else 'ham'}\t£ {e['text']}\n" for e in traffic("message", 300))
    Path("sms").write_text("".join(lines), "cp1252")
    cli("init", "sms", "--encoding", "cp1252")
    assert roles("messages") == {"text": ["2"], "label": ["1"]}
    assert "Labels             300" in cli("replay", "sms").stdout
