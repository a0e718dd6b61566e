"""`filter demo`."""

import time

import click

from filter.cli.terminal import announce_compiling, console, percent


@click.command()
@click.option("--seed", default=0, show_default=True, help="Another seed gives other traffic.")
def demo(seed: int) -> None:
    """Watch the filter learn on simulated messages and payments. Needs no broker."""
    from rich.live import Live
    from rich.table import Column, Table

    from filter.demo import ATTACK_PERIOD, LABEL_DELAY, run_demo
    from filter.warmup import warm_up

    announce_compiling()
    warm_up()
    out = console()
    out.print(
        f"Messages and card payments go through the daemon's loop. The model starts empty, and "
        f"each label comes {LABEL_DELAY:,} events late. Halfway, a parcel scam and card testing "
        "begin.\n"
    )
    headings = ["Events"]
    for harm in ("Spam", "Fraud"):
        headings += [f"{harm}\ncaught", "Alerts\nright", "New attack\ncaught"]
    table = Table(*(Column(heading, justify="right") for heading in headings), box=None)
    began, events = time.perf_counter(), 0
    with Live(table, console=out):
        for period in run_demo(seed):
            events += sum(tally.events for tally in period.streams.values())
            cells = [f"{events:,}"]
            for tally in period.streams.values():
                cells += [
                    percent(tally.caught, tally.bad),
                    percent(tally.caught, tally.alerts),
                    percent(tally.attack_caught, tally.attack),
                ]
            table.add_row(*cells, style="bold red" if period.number == ATTACK_PERIOD else None)
    out.print(f"\n{events:,} events in {time.perf_counter() - began:.1f} s, simulator included.")
    out.print("Next, try your own data: filter replay FILE --map label=COLUMN")
