"""Options that several commands share."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from filter.errors import UsageError
from filter.settings import load_settings

Command = Callable[..., None]

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

# Options that are short for --set.
_SHORTCUTS = {
    "brokers": ("kafka.brokers", "HOST:PORT", "The Kafka brokers, with commas between them."),
    "state": ("state.dir", "DIR", "Where the ledger and the snapshots are kept."),
    "seed": ("state.seed", "DIR", "State to start from, if the state folder is empty."),
    "listen": ("http.listen", "HOST:PORT", "The daemon's HTTP address."),
}

_SECRET = re.compile(r"(password|secret|token|key\.pem)$")

delay_option = click.option(
    "--delay",
    default="0",
    metavar="D",
    show_default=True,
    help="How late each label comes: a count of events (20) or a duration (30m, 7d).",
)
stream_option = click.option(
    "--stream", metavar="NAME", help="The events' stream. By default, their fields decide."
)


def pairs(
    context: click.Context, option: click.Parameter, texts: list[str]
) -> list[tuple[str, str]]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"expected {option.metavar}, not {text}")
    return [(key.strip(), value) for key, value in (text.split("=", 1) for text in texts)]


def with_settings(*shortcuts: str) -> Callable[[Command], Command]:
    """Add the options that make up the settings, and pass those as the first argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, overrides: list[tuple[str, str]], **options: Any) -> None:
            for key, _ in overrides:
                if _SECRET.search(key):
                    variable = f"FILTER_{key.upper().replace('.', '__')}"
                    raise UsageError(
                        f"anybody can read a command line, so give {key} in {variable}"
                    )
            given = {_SHORTCUTS[name][0]: options.pop(name) for name in shortcuts}
            overrides += [(key, value) for key, value in given.items() if value is not None]
            command(load_settings(config, overrides), **options)

        options = [
            click.option(
                "--set",
                "overrides",
                multiple=True,
                metavar="SECTION.KEY=VALUE",
                callback=pairs,
                help="Any setting.",
            ),
            click.option("--config", type=EXISTING_FILE, help="Settings, if not in ./filter.toml."),
            *(
                click.option(f"--{name}", metavar=_SHORTCUTS[name][1], help=_SHORTCUTS[name][2])
                for name in shortcuts
            ),
        ]
        decorated: Command = run
        for option in options:
            decorated = option(decorated)
        return decorated

    return decorate
