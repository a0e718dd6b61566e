"""The commands that talk to a deployment: `filter send`, `filter label` and `filter status`."""

import json
import logging
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from filter.cli.options import EXISTING_FILE, delay_option, stream_option, with_settings
from filter.cli.summary import describe_alarm
from filter.cli.terminal import announce_compiling, console, printable, progress_bar
from filter.errors import FilterError, UsageError
from filter.settings import RoleSettings, Settings, listed, seconds

if TYPE_CHECKING:
    from connectors.transport import Transport


def connect(settings: Settings) -> "Transport":
    from connectors.kafka_python import KafkaTransport

    # The client logs every retry. What it gives up on reaches the user as an error.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    return KafkaTransport(
        listed(settings.kafka.brokers),
        connect_timeout=seconds(settings.kafka.connect_timeout),
        session_timeout=seconds(settings.kafka.session_timeout),
    )


@click.command()
@click.argument("file", type=EXISTING_FILE)
@stream_option
@delay_option
@with_settings("brokers")
def send(settings: Settings, file: Path, stream: str | None, delay: str) -> None:
    """Put a file's events into Kafka, and its labels after them."""
    from filter.feedback.delays import Delay
    from filter.replay import choose_stream
    from filter.send import send_file

    announce_compiling()
    lateness = Delay.parse(delay)
    stream = choose_stream(stream, file, RoleSettings(), settings)
    with closing(connect(settings)) as transport, progress_bar("Sending") as progress:
        events, labels = send_file(file, stream, lateness, settings, transport, progress)
    click.echo(f"Sent {events:,} events to {settings.stream_topic(stream)}, and {labels:,} labels.")


@click.command(context_settings={"ignore_unknown_options": True})  # so that -1 is a value
@click.argument("id")
@click.argument("value")
@click.option("--stream", metavar="NAME", help="Needed if two streams have this id.")
@click.option(
    "--source",
    metavar="SOURCE",
    default="analyst",
    help="analyst (the default), chargeback or report.",
)
@click.option("--by", metavar="NAME", help="Who says so.")
@click.option("--loss", type=float, help="The harm done: money, or a severity.")
@with_settings("brokers")
def label(settings: Settings, **fields: str | float | None) -> None:
    """Say what an event was: spam or fraud, ham or legit."""
    from connectors.transport import Record, Topic
    from filter.intake import read_labels

    value = fields.pop("value")
    given = {"label": value} | {key: item for key, item in fields.items() if item is not None}
    topic, record = settings.topic("feedback"), json.dumps(given).encode()
    for letter in read_labels([Record(topic, 0, 0, 0, record)], settings)[2]:
        raise UsageError(letter.cause)
    with closing(connect(settings)) as transport:
        transport.create_topics([Topic(topic, settings.kafka.partitions)])
        transport.send(topic, [(str(given["id"]).encode(), record)])
        transport.flush()
    click.echo(printable(f"Labelled {given['id']} as {value}."))


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the daemon's answer as it is.")
@with_settings("listen")
def status(settings: Settings, as_json: bool) -> None:
    """Show what a running daemon has seen and learned."""
    import urllib.request

    from rich.table import Table

    address = settings.http.listen
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://{address}/v1/status", timeout=10) as response:
            answer = json.load(response)
    except (OSError, ValueError) as error:
        cause = getattr(error, "reason", error)
        raise FilterError(f"no daemon answers at {address}: {cause}") from error
    if as_json:
        click.echo(json.dumps(answer, indent=2))
        return
    table = Table("Stream", "Events", "Labels", "Digest", box=None, pad_edge=False)
    for name, stream in answer["streams"].items():
        table.add_row(name, f"{stream['events']:,}", f"{stream['labels']:,}", stream["digest"])
    console().print(table)
    for name, alarms in answer["alarms"].items():
        for alarm in alarms[-3:]:
            click.echo(f"Drift in {name} {describe_alarm(alarm)}")
    if waiting := answer["early_labels"]:
        click.echo(f"Labels that wait for their event: {waiting:,}")
