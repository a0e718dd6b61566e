"""The features that peers get, apart from them so that it takes only Polars."""

import polars as pl


def handbook_features(table):
    """The handbook's own: 1, 7 and 30 day windows, with terminals' fraud known 7 days late."""
    when, late = pl.col("TX_DATETIME"), 7

    def total(column, entity, days):
        return column.rolling_sum_by("TX_DATETIME", f"{days}d").over(entity)

    def known(column, days):
        return total(column, "TERMINAL_ID", days + late) - total(column, "TERMINAL_ID", late)

    one, amount, fraud = pl.col("one"), pl.col("TX_AMOUNT"), pl.col("TX_FRAUD")
    features = [amount, when.dt.weekday() >= 6, when.dt.hour() <= 6]
    for days in (1, 7, 30):
        count = total(one, "CUSTOMER_ID", days)
        features += [count, total(amount, "CUSTOMER_ID", days) / count]
        features += [known(one, days), (known(fraud, days) / known(one, days)).fill_nan(0)]
    named = [feature.cast(pl.Float32).alias(str(n)) for n, feature in enumerate(features)]
    return table.with_columns(one=1).select(named).to_numpy()
