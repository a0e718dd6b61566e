"""`from filter import Filter`, and the scikit-learn estimators."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

from filter import Filter, UsageError
from filter.estimators import OnlineClassifier, PairwiseRanker
from tests.support import SMALL, cli, scores, traffic, truth, write_jsonl


@pytest.fixture
def model():
    with Filter(settings=SMALL) as made:
        yield made


@pytest.mark.parametrize("kind", ["message", "payment"])
def test_one_by_one_it_scores_as_replay_does(model, kind):
    events, found = traffic(kind, 400), []
    for number, event in enumerate(events):
        found.append(model.score(event).score)
        if number >= 20:
            model.learn(events[number - 20]["id"], events[number - 20]["label"])
    assert found == scores(events, "20").tolist()


def test_lists_tables_and_single_events_agree():
    events, found = traffic("payment", 900), []
    for form in (None, list, pd.DataFrame, pl.DataFrame):
        with Filter(settings=SMALL) as model:
            model.score_many(events[:300])
            model.learn_many([event["id"] for event in events[:300]], truth(events[:300]))
            rest = events[300:]
            verdicts = model.score_many(form(rest)) if form else list(map(model.score, rest))
            assert type(verdicts) is (form or list)
            found.append(
                [v.score for v in verdicts] if type(verdicts) is list else list(verdicts["score"])
            )
    assert found[0] == found[1] == found[2] == found[3]


def test_a_pandas_frame_keeps_its_index_and_may_lack_values(model):
    frame = pd.DataFrame(
        {"when": pd.to_datetime(["2026-01-02", None]), "amount": [5, np.nan], "text": ["a", None]},
        index=[7, 3],
    )
    verdicts = model.score_many(frame)
    assert verdicts.index.tolist() == [7, 3]
    assert model.score(frame.iloc[1].to_dict()).stream == "transactions"
    model.learn_many(verdicts[["id"]].assign(label=["fraud", None]))
    assert model.score({"amount": np.float32(3)}).model == 1


def test_a_repeat_gets_its_first_verdict_and_counts_once(model):
    event = {"id": 7, "card": "c", "amount": 5}
    first = model.score(event)
    model.score({"id": 8, "card": "c", "amount": 5})
    assert model.score(event) == first
    model.learn("7", "fraud")
    assert model.score(event) == first
    assert model.score_many([event, event]) == [first, first]


def test_it_goes_on_after_a_save_as_if_there_were_none():
    events = [
        {"ref": e["id"], "words": e["text"], "spam": e["label"], "time": e["time"]}
        for e in traffic("message", 300)
    ]

    def go_on(model, events):
        verdicts = model.score_many(events)
        model.learn_many([e["ref"] for e in events], [e["spam"] for e in events])
        return verdicts

    roles = {"id": "ref", "text": "words", "label": "spam"}
    settings = SMALL | {"decisions.review": 0.1}
    with Filter(roles=roles, settings=settings) as model:
        for part in (events[:100], events[100:200]):
            go_on(model, part)
            model.save("saved")
        with Filter.load("saved") as loaded:
            assert go_on(loaded, events[200:]) == go_on(model, events[200:])
        Path("saved/notes.txt").write_text("mine")
        with pytest.raises(UsageError, match=r"notes\.txt"):
            model.save("saved")
    with pytest.raises(UsageError, match="closed"):
        model.score({})


def test_it_loads_what_replay_saved():
    cli(
        "replay",
        write_jsonl("in.jsonl", traffic("message", 500)),
        "--state",
        "state",
        "--set",
        "model.bits=14",
    )
    with Filter.load("state") as model:
        verdict = model.score({"text": "WINNER! You have won a cruise. Call 555-0101"})
    assert (verdict.action != "allow", verdict.reasons[0].weight > 0) == (True, True)


def test_a_named_index_is_a_column_and_a_mapped_one_must_be_there():
    frame = pd.DataFrame({"id": ["a"], "total": [5]})
    with Filter(roles={"amount": "total"}, settings=SMALL) as model:
        assert model.score_many(frame.set_index("id"))["id"].tolist() == ["a"]
        assert model.score(frame.iloc[0]).id == "a"
        with pytest.raises(UsageError, match="no column total"):
            model.score_many(frame[["id"]])


def test_a_refused_first_event_does_not_choose_the_stream(model):
    with pytest.raises(UsageError):
        model.score({"amount": "lots"})
    assert model.score({"text": "hello"}).stream == "messages"


def test_wrong_input_is_an_error_that_changes_nothing(model):
    with pytest.raises(UsageError, match="item 1: amount: 'lots' is not a number"):
        model.score_many([{"id": 1, "amount": 1}, {"amount": "lots"}])
    with pytest.raises(UsageError, match="'maybe' is not a label"):
        model.learn(1, "maybe")
    with pytest.raises(UsageError, match="no label"):
        model.learn(1, None)
    with pytest.raises(UsageError, match="can't hold a object"):
        model.score({"x": object()})
    model.learn(1, "fraud")
    assert model.score({"amount": 1}).model == 0


@parametrize_with_checks([OnlineClassifier(), OnlineClassifier(loss="hinge"), PairwiseRanker()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("average", [False, True])
def test_the_estimators_learn_from_parts_as_from_the_whole(average):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 8)) * (rng.random((3000, 8)) < 0.6)
    bad = rows @ rng.normal(size=8) > 1
    for kind in (OnlineClassifier, PairwiseRanker):
        parts = kind(average=average)
        whole = kind(average=average).partial_fit(rows[:2000], bad[:2000])
        for start in range(0, 2000, 100):
            parts.partial_fit(sparse.csr_array(rows[start : start + 100]), bad[start : start + 100])
        assert np.array_equal(parts.coef_, whole.coef_)
        assert parts.score(rows[2000:], bad[2000:]) > 0.97
