"""What a user would write instead of `filter run`. Arguments: the loop, the brokers, the prefix."""

import math
import sys
import time

import msgspec

_WINDOWS = (86400, 7 * 86400, 30 * 86400)


def copy(brokers, prefix):
    """The least that kafka-python can do: from one topic to another, and nothing else."""
    from kafka import KafkaConsumer, KafkaProducer

    common = {"bootstrap_servers": brokers, "metrics_enabled": False}
    consumer = KafkaConsumer(
        f"{prefix}.transactions",
        group_id=prefix,
        auto_offset_reset="earliest",
        max_poll_records=2000,
        **common,
    )
    send = KafkaProducer(batch_size=256 << 10, linger_ms=5, compression_type="lz4", **common).send
    verdicts = f"{prefix}.verdicts"
    while True:
        for records in consumer.poll(5000).values():
            for record in records:
                send(verdicts, record.value, record.key)


def vowpal_wabbit(brokers, prefix):
    """Profiles and the label join live in dicts, and nothing is saved."""
    from confluent_kafka import Consumer, Producer
    from vowpalwabbit import Workspace

    common = {"bootstrap.servers": brokers}
    consumer = Consumer(
        common
        | {"group.id": prefix, "auto.offset.reset": "earliest", "enable.auto.commit": False}
        | {"fetch.queue.backoff.ms": 10}
    )
    producer = Producer(common | {"enable.idempotence": True, "compression.type": "lz4"})
    events, verdicts, alerts = (
        f"{prefix}.{name}" for name in ("transactions", "verdicts", "alerts")
    )
    consumer.subscribe([events, f"{prefix}.feedback"])
    model = Workspace("-b 22 --loss_function logistic --link logistic --quiet")
    profiles, scored, early = {}, {}, {}

    def learn(id, bad):
        line, entities = scored.pop(id)
        model.learn(("1 " if bad else "-1 ") + line)
        for profile in entities:
            profile[6], profile[7] = profile[6] + 1, profile[7] + bad

    while True:
        messages = consumer.consume(2000, 0.05)
        for message in messages:
            value = msgspec.json.decode(message.value())
            id = value["id"]
            if message.topic() != events:
                learn(id, value["label"]) if id in scored else early.update({id: value["label"]})
                continue
            line, entities = _features(value, profiles)
            score, scored[id] = model.predict(line), (line, entities)
            action = "block" if score >= 0.95 else "review" if score >= 0.5 else "allow"
            verdict = {
                "id": id,
                "time": value["time"],
                "score": score,
                "priority": score * value["amount"],
                "action": action,
            }
            encoded = msgspec.json.encode(verdict)
            for topic in (verdicts, alerts)[: 1 + (action != "allow")]:
                producer.produce(topic, encoded, message.key())
            if id in early:
                learn(id, early.pop(id))
        if messages:
            producer.flush()
            consumer.commit(asynchronous=True)


def _features(event, profiles):
    """For the card and the merchant: decayed counts, the usual amount and the share of fraud."""
    now, amount, entities = event["time"], event["amount"], []
    line = f"|e amount:{amount} {event['country']} hour{time.gmtime(now).tm_hour}"
    for name in ("card", "merchant"):
        # When it was last seen, three counts, its events and their sum, its labels and its frauds.
        profile = profiles.setdefault((name, event[name]), [now, 0.0, 0.0, 0.0, 0, 0.0, 0, 0])
        last, day, week, month, count, total, labels, frauds = profile
        day, week, month = (
            n * math.exp(min(last - now, 0) / w)
            for n, w in zip((day, week, month), _WINDOWS, strict=True)
        )
        ratio, share = amount * count / (total or 1), frauds / (labels or 1)
        line += f" |{name} {event[name]} d:{day:.3g} w:{week:.3g} m:{month:.3g}"
        line += f" r:{ratio:.3g} f:{share:.3g}"
        profile[:6] = now, day + 1, week + 1, month + 1, count + 1, total + amount
        entities.append(profile)
    return line, entities


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
