"""Puts the page together."""

from collections.abc import Sequence
from typing import Any

import jinja2
from markupsafe import Markup

from filter.monitoring.monitors import Alarm
from filter.report import charts
from filter.report.chronicle import Chronicle

_STRONGEST, _BAD_IN_A_SPAN = 12, 25


def render(title: str, note: str, chronicles: Sequence[Chronicle]) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["share"] = lambda share: "–" if share is None else f"{share:.1%}"
    environment.filters["count"] = "{:,.0f}".format
    streams = list(map(_section, chronicles))
    page = environment.get_template("report.html").render(title=title, note=note, streams=streams)
    return page.encode(errors="replace")


def _section(chronicle: Chronicle) -> dict[str, Any]:
    quality = chronicle.card.quality
    curve = chronicle.card.reviews()
    windows = chronicle.regret.finish()
    figures, whole = quality.figures(), chronicle.spans(1)
    totals = {name: whole[name].sum() for name in whole.dtype.names or ()}
    spans = chronicle.spans(min(max(figures["bad"] // _BAD_IN_A_SPAN, 4), 40))
    alarms: list[Alarm] = chronicle.stream.state.monitors.alarms
    alarms = [alarm for alarm in alarms if alarm.event > chronicle.first_event]
    counts = [alarm.event - chronicle.first_event for alarm in alarms]
    drawn = {
        "learning": totals["bad"] and charts.learning(spans),
        "reviews": curve and charts.reviews(curve),
        "money": curve and chronicle.has_money and charts.money(curve),
        "calibration": totals["bad"] and charts.calibration(chronicle.trained.quality),
        "regret": windows and charts.regret(windows),
        "timeline": totals["events"] and charts.timeline(spans, counts),
    }
    return {
        "name": chronicle.stream.name,
        "figures": figures,
        "totals": totals,
        "has_money": chronicle.has_money,
        "charts": {name: Markup(svg) for name, svg in drawn.items() if svg},
        "alarms": list(zip(counts, alarms, strict=True)),
        "strongest": chronicle.strongest(_STRONGEST),
        "misses": chronicle.misses.worst(totals["events"]),
        "false_alarms": chronicle.false_alarms.worst(totals["events"]),
    }
