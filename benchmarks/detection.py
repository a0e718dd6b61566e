"""Detection and calibration on default settings, beside the peers."""

import datetime

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import peers
from benchmarks.corpora import (
    DOCS,
    HANDBOOK,
    MESSAGES,
    TRANSACTIONS,
    average_precision,
    data_folder,
    geometric_mean,
    print_table,
    ranking_error,
)
from benchmarks.features import handbook_features

HINGE = ("--set", "model.loss=hinge")


def peer_scores(name, table, bad):
    if name in MESSAGES:
        texts = peers.texts_of(table)
        return {peer: run(texts, bad) for peer, run in peers.MESSAGE_PEERS.items()}
    if name == "handbook":
        features, seconds = handbook_features(table), table["TX_DATETIME"].dt.epoch("s")
    else:
        features, seconds = table.drop("Time", "Class").to_numpy(), table["Time"]
    delay = 7 * 86400 if name == "handbook" else 3600
    return {"LightGBM": peers.retrained_lightgbm(features, seconds.to_numpy(), bad, delay)}


def handbook_protocol(table, scores):
    """Mean AUC, average precision and card precision@100 over four test weeks."""
    table = table.select(
        day=pl.col("TX_DATETIME").dt.date(), card="CUSTOMER_ID", bad="TX_FRAUD", score=scores
    )
    days, figures = datetime.timedelta(days=1), []
    for week in range(4):
        start = datetime.date(2018, 8, 8) + 7 * week * days
        tested, precisions, caught = [], [], []
        for day in (start + number * days for number in range(7)):
            reported = pl.col("day").is_between(start - 14 * days, day - 8 * days)
            known = table.filter(reported, bad=1)["card"].to_list()
            tested.append(table.filter(~pl.col("card").is_in(known), day=day))
            cards = tested[-1].filter(~pl.col("card").is_in(caught)).group_by("card").max()
            top = cards.sort("score", "card", descending=True).head(100)
            precisions.append(top["bad"].mean())
            caught += top.filter(bad=1)["card"].to_list()
        bad, score = pl.concat(tested).select("bad", "score")
        auc, precision = roc_auc_score(bad, score), average_precision_score(bad, score)
        figures.append((auc, precision, np.mean(precisions)))
    return np.mean(figures, axis=0)


def calibration(bad, scores):
    bad, scores = bad[len(bad) // 2 :], scores[len(bad) // 2 :]
    top = np.argsort(scores)[-len(scores) // 100 :]
    return (
        scores.mean() / bad.mean(),
        scores[top].mean() / bad[top].mean(),
        bad[scores >= 0.9].mean(),
    )


def plot_learning_curves(truths, results):
    figure, axes = plt.subplots(2, 4, figsize=(13, 6), layout="constrained")
    colours, lines = {}, {}
    for axis, (name, bad) in zip(axes.flat, truths.items(), strict=False):
        stops = np.linspace(0.15, 1, 18) * len(bad)
        for system, scores in results[name].items():
            spans = [slice(len(bad) // 10, int(stop)) for stop in stops]
            if name in MESSAGES:
                curve = [100 * (1 - roc_auc_score(bad[s], scores[s])) for s in spans]
            else:
                curve = [average_precision_score(bad[s], scores[s]) for s in spans]
            colour = colours.setdefault(system, f"C{len(colours)}")
            (lines[system],) = axis.plot(
                stops / 1000, curve, colour, lw=2.5 if system == "filter" else 1.2
            )
        measure = "(1 − AUC)%, lower is better" if name in MESSAGES else "average precision"
        axis.set(title=name, xlabel="thousands of events", ylabel=measure)
        axis.set_yscale("log" if name in MESSAGES else "linear")
    axes.flat[-1].axis("off")
    axes.flat[-1].legend(lines.values(), lines, loc="center", frameon=False)
    figure.suptitle(
        "Learning curves: all scores from the first tenth of the stream up to each point"
    )
    figure.savefig(DOCS / "learning-curves.png", dpi=80)


def main():
    folder, truths, results = data_folder(__doc__), {}, {}
    for name, corpus in (MESSAGES | TRANSACTIONS).items():
        table = corpus.read(folder)
        truths[name] = corpus.truth(table)
        ours = {"filter": corpus.scores(folder), "filter, hinge": corpus.scores(folder, *HINGE)}
        results[name] = ours | peer_scores(name, table, truths[name])

    def measured(measure, names):
        systems = results[next(iter(names))]
        return {s: np.array([measure(truths[n], results[n][s]) for n in names]) for s in systems}

    errors = measured(ranking_error, MESSAGES)
    rows = [[s, *e, geometric_mean(e / errors["Vowpal Wabbit"])] for s, e in errors.items()]
    print_table("Messages: (1 − AUC)%", ["", *MESSAGES, "Mean ratio to Vowpal Wabbit"], rows)
    rows = [[s, *values] for s, values in measured(average_precision, TRANSACTIONS).items()]
    print_table("Transactions: average precision", ["", *TRANSACTIONS], rows)
    table = HANDBOOK.read(folder)
    rows = [[s, *handbook_protocol(table, scores)] for s, scores in results["handbook"].items()]
    print_table(
        "The handbook's protocol", ["", "AUC", "Average precision", "Card precision@100"], rows
    )
    rows = []
    for name, bad in truths.items():
        both = (calibration(bad, results[name][system]) for system in ("filter", "filter, hinge"))
        rows.append([name, *(f"{a:.2f} / {b:.2f}" for a, b in zip(*both, strict=True))])
    header = ["", "Mean score ÷ bad rate", "The same, top 1%", "Bad among scores ≥ 0.9"]
    print_table("Calibration, logistic / hinge", header, rows)
    plot_learning_curves(truths, results)


if __name__ == "__main__":
    main()
