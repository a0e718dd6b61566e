"""What a user would otherwise run, each with the best set-up that we found for it."""

import itertools
import re

import lightgbm
import numpy as np
import polars as pl
import vowpalwabbit
from river import feature_extraction, linear_model, optim
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import SGDClassifier

from benchmarks.corpora import MESSAGE_DELAY

_TOKEN = re.compile(r"\w+|[^\w\s]")
_FIRST_CHARACTERS = 3000


def texts_of(table):
    columns = [name for name in ("sender", "subject", "text", "mail") if name in table.columns]
    return table.select(pl.concat_str(columns, separator="\n", ignore_nulls=True))[:, 0].to_list()


def _progressive(examples, bad, predict, learn):
    scores = []
    for number, example in enumerate(examples):
        scores.append(predict(example))
        if (due := number - MESSAGE_DELAY) >= 0:
            learn(examples[due], bad[due])
    return np.array(scores)


def vowpal_wabbit(texts, bad):
    """Distinct words, marks and bigrams at unit length."""

    def line(text):
        tokens = _TOKEN.findall(text[:_FIRST_CHARACTERS].lower())
        features = dict.fromkeys(tokens + [f"{a}_{b}" for a, b in itertools.pairwise(tokens)])
        escaped = " ".join(features).replace(":", "COLON").replace("|", "BAR")
        return f"|t:{max(len(features), 1) ** -0.5} {escaped}"

    model = vowpalwabbit.Workspace("-b 22 --loss_function logistic --adaptive -l 1 --quiet")
    return _progressive(
        list(map(line, texts)),
        bad,
        model.predict,
        lambda example, is_bad: model.learn(f"{1 if is_bad else -1} {example}"),
    )


def river(texts, bad):
    """TF-IDF and logistic regression."""
    words, model = feature_extraction.TFIDF(), linear_model.LogisticRegression(optim.AdaGrad(1))

    def learn(text, is_bad):
        words.learn_one(text)
        model.learn_one(words.transform_one(text), bool(is_bad))

    def predict(text):
        return model.predict_proba_one(words.transform_one(text))[True]

    return _progressive([text[:_FIRST_CHARACTERS] for text in texts], bad, predict, learn)


def scikit_learn(texts, bad):
    """Character 3- to 5-grams and a passive-aggressive classifier."""
    hashed = HashingVectorizer(analyzer="char", ngram_range=(3, 5), n_features=2**18, binary=True)
    rows = list(hashed.transform(text[:_FIRST_CHARACTERS] for text in texts))
    model = SGDClassifier(penalty=None, learning_rate="pa1", eta0=1)
    return _progressive(
        rows,
        bad,
        lambda row: model.decision_function(row)[0] if hasattr(model, "coef_") else 0,
        lambda row, is_bad: model.partial_fit(row, [is_bad], classes=[False, True]),
    )


def retrained_lightgbm(features, seconds, bad, delay):
    """Trained anew once a delay, on every label known by then."""
    settings = {"objective": "binary", "learning_rate": 0.05, "lambda_l2": 10, "verbose": -1}
    scores = np.zeros(len(bad))
    for start in np.arange(seconds[0], seconds[-1] + 1, delay):
        known, first, stop = np.searchsorted(seconds, [start - delay, start, start + delay])
        if bad[:known].any() and first < stop:
            model = lightgbm.train(settings, lightgbm.Dataset(features[:known], bad[:known]), 200)
            scores[first:stop] = model.predict(features[first:stop])
    return scores


MESSAGE_PEERS = {"Vowpal Wabbit": vowpal_wabbit, "scikit-learn": scikit_learn, "River": river}
