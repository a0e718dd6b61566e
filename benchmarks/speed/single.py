"""One event at a time, from Python and over HTTP."""

import http.client
import json
import subprocess
import time

import numpy as np
from river import compose, feature_extraction, linear_model, optim, preprocessing, stats

from benchmarks.corpora import MESSAGES
from benchmarks.site import local_broker, site
from benchmarks.speed.inputs import payments
from benchmarks.speed.timing import in_turn, peer
from filter import Filter
from tests.broker import free_port
from tests.support import wait_for

_REQUESTS = 10_000


def _river(event):
    model = linear_model.LogisticRegression(optim.AdaGrad())
    if "text" in event:
        return feature_extraction.TFIDF(on="text") | model
    histories = [
        aggregate
        for entity in ("card", "merchant")
        for aggregate in (
            feature_extraction.Agg("amount", entity, stats.Mean()),
            feature_extraction.Agg("amount", entity, stats.Count()),
            feature_extraction.TargetAgg(entity, stats.Mean()),
        )
    ]
    numbers = (
        compose.TransformerUnion(compose.Select("amount"), *histories)
        | preprocessing.StandardScaler()
    )
    return (numbers + (compose.Select("country") | preprocessing.OneHotEncoder())) | model


def _each(function, *columns):
    """The mean, in µs."""
    began = time.perf_counter()
    for arguments in zip(*columns, strict=True):
        function(*arguments)
    return (time.perf_counter() - began) / len(columns[0]) * 1e6


def _ours(events, bad, half):
    with Filter() as model:
        for start in range(0, half, 100):
            model.score_many(events[start : start + 100])
            model.learn_many(
                [event["id"] for event in events[start : start + 100]], bad[start : start + 100]
            )
        _each(model.score, [event | {"id": f"again {n}"} for n, event in enumerate(events[:300])])
        return _each(model.score, events[half:])


def _theirs(events, bad, half):
    model = _river(events[0])
    _each(model.learn_one, events[:half], bad[:half])
    return _each(model.predict_proba_one, events[half:])


def _ours_in_turn(events, bad):
    with Filter() as model:

        def both(event, label):
            model.learn(model.score(event).id, label)

        _each(both, events[:500], bad[:500])
        return _each(both, events[500:], bad[500:])


def _theirs_in_turn(events, bad):
    model = _river(events[0])

    def both(event, label):
        model.predict_proba_one(event)
        model.learn_one(event, label)

    return _each(both, events, bad)


def _in_microseconds(work, ours, theirs, target):
    return work, f"{ours:,.0f} µs", f"{theirs:,.0f} µs", f"{theirs / ours:.2f}", target


def _p99(address, events):
    """In ms, over one connection."""
    connection, waits = http.client.HTTPConnection(address), []
    for event in events:
        body, began = json.dumps(event).encode(), time.perf_counter()
        connection.request("POST", "/v1/score", body)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        response.read()
        waits.append(1000 * (time.perf_counter() - began))
    connection.close()
    return np.percentile(waits[500:], 99), np.median(waits)


def events(data):
    tables = {
        name: MESSAGES[name].read(data).select("id", "text", "label").fill_null("")
        for name in ("sms", "enron")
    }
    for name, table in (tables | {"payments": payments(20_000, cards=2000)}).items():
        bad = [label in ("spam", True) for label in table["label"]]
        job = table.drop("label").to_dicts(), bad, len(table) // 200 * 100
        ours, theirs = in_turn(lambda job=job: _ours(*job), lambda job=job: _theirs(*job))
        yield _in_microseconds(f"`Filter.score` on {name}, beside River", ours, theirs, 1)
        ours, theirs = in_turn(
            lambda job=job: _ours_in_turn(*job[:2]), lambda job=job: _theirs_in_turn(*job[:2])
        )
        yield _in_microseconds(
            f"`score` and `learn` by turns on {name}, beside River", ours, theirs, ""
        )

    empty, firsts = f"127.0.0.1:{free_port()}", iter(range(0, 10**9, _REQUESTS))
    with (
        local_broker() as brokers,
        site(brokers) as (deployment, _),
        subprocess.Popen(peer("empty_handler", empty)) as server,
    ):
        try:
            worker = deployment.start()
            wait_for(lambda: subprocess.run(["curl", "-s", empty], capture_output=True).stdout)
            ours, theirs = in_turn(
                *(
                    lambda own=own: _p99(
                        own, payments(_REQUESTS, next(firsts)).drop("label").to_dicts()
                    )
                    for own in (worker.address, empty)
                )
            )
        finally:
            server.kill()
    cells = (f"{p99:.2f} ms ({median:.2f})" for p99, median in (ours, theirs))
    yield (
        "`POST /v1/score`, p99 (median), beside an empty handler",
        *cells,
        f"{ours[0] - theirs[0]:+.2f} ms",
        "+2 ms",
    )
