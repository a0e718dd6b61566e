"""Proposes each column's role from a file's first rows, and looks for what gives the label away."""

import re
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import FileError, NoHeaderError
from connectors.files import Expected, open_readers
from connectors.files.dates import Dates
from connectors.files.numbers import NOT_AVAILABLE, Numbers
from connectors.rows import Column, Rows, mask, matches
from filter.batches import Array
from filter.history import raise_first_problem, reading
from filter.records import values
from filter.records.labels import BAD, SPELLINGS, UNKNOWN
from filter.records.roles import SINGLE, Role, Roles
from filter.settings import RoleSettings, Settings

_SAMPLE_ROWS, _SAMPLE_BYTES, _TRIED = 200_000, 50 << 20, 2000
_HINTS = {
    Role.LABEL: r"label|class|target|fraud|spam|cbk|chargeback|outcome|^y$",
    Role.TIME: r"time|date|created|when|(^|[ _.])(ts|at)$",
    Role.AMOUNT: r"amount|amt|total|price|value|sum|betrag|montant",
    Role.ID: r"(^|[ _.-])(id|ref|reference|uuid|key|no|num|number)$",
    Role.ENTITY: r"card|account|customer|user|client|merchant|shop|terminal|device|mail|sender",
    Role.CATEGORY: r"code|zip|postal|mcc|(^|[ _.])bin$|type|kind|category|country",
}
_SINGLE = {
    Role.LABEL: "says bad or good",
    Role.TIME: "holds times",
    Role.ID: "differs in every row",
    Role.AMOUNT: "holds money",
}
_FEW = 50  # values, for a category


class Proposed(NamedTuple):
    role: Role
    why: str
    is_leak: bool = False


class _Sample:
    """One column of the sample, as text."""

    def __init__(self, name: str, rows: Array, texts: pa.Array, settings: Settings) -> None:
        whole = Column(name, rows, texts)
        self.column = column = whole.where(~mask(pc.is_in(texts, NOT_AVAILABLE)))
        self.name, self.count = name, len(column.rows)
        self.distinct = len(pc.unique(column.values))
        head = Column(name, column.rows[:_TRIED], column.values[:_TRIED])
        notes = Rows(0)
        numbers = Numbers(settings.input.decimal or ".", lambda _: iter(())).read(
            notes, column, True
        )[0]
        is_numeric = len(numbers.rows) == self.count and not matches(head.values, r"^0\d").any()
        self.numbers = numbers.values.to_numpy() if is_numeric else None
        dates = [] if is_numeric else Dates(None, lambda _: iter([texts])).read(notes, head)
        times = sum(len(part.rows) for date in dates for part in values.as_times(Rows(0), date))
        self.is_date = times == len(head.rows) and not matches(head.values, r"^\d*$").all()
        self.is_prose = matches(head.values, r"\S \S+ \S").mean() > 0.5 if self.count else False
        self.is_mail = bool(matches(head.values, r"(?im)^(received|from|subject): ").all())
        words = pc.unique(pc.utf8_lower(pc.unique(column.values)[:20])).to_pylist()
        self.is_flag = {SPELLINGS.get(word) for word in words} == {1, -1}

    def hints_at(self, role: Role) -> bool:
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.name).lower()
        return bool(re.search(_HINTS[role], snake))


def propose(path: Path, settings: Settings) -> tuple[int, dict[str, Proposed]]:
    """The number of rows that it looked at, and a role for each column."""
    try:
        count, samples = _read(path, settings, numbered=False)
    except NoHeaderError:
        count, samples = _read(path, settings, numbered=True)
    singles = _single_roles(samples, count)
    proposed = {own.name: singles.get(own.name) or _other_role(own, count) for own in samples}
    for sample in samples:
        if proposed[sample.name].role == Role.LABEL:
            labels = np.zeros(count, int)
            words = pc.utf8_lower(sample.column.values).to_pylist()
            labels[sample.column.rows] = [SPELLINGS.get(word, UNKNOWN) for word in words]
            for other in samples:
                role = proposed[other.name].role
                if role not in (*SINGLE, Role.MAIL) and (leak := _leak(other, role, labels)):
                    proposed[other.name] = Proposed(Role.IGNORE, leak, is_leak=True)
    return count, proposed


def _read(path: Path, settings: Settings, numbered: bool) -> tuple[int, list[_Sample]]:
    (reader,) = open_readers([path], reading(lambda _: Expected.AS_WRITTEN, settings, numbered))
    parts: dict[str, list[Column]] = defaultdict(list)
    count = size = 0
    with closing(reader.batches()) as batches:
        for done, rows in batches:
            raise_first_problem(reader, done, rows)
            for name, owners, cells in rows.columns:
                if cells.type == pa.binary():
                    cells = pa.array([cell.decode("latin-1") for cell in cells.to_pylist()])
                parts[name].append(Column(name, owners + done, cells.cast(pa.string())))
                size += cells.nbytes
            if (count := done + rows.count) >= _SAMPLE_ROWS or size >= _SAMPLE_BYTES:
                break
    if not count:
        raise FileError(f"{path} has no rows to go by")
    return count, [
        _Sample(
            name,
            np.concatenate([c.rows for c in own]),
            pa.concat_arrays([c.values for c in own]),
            settings,
        )
        for name, own in parts.items()
    ]


def _single_roles(samples: list[_Sample], count: int) -> dict[str, Proposed]:
    """Of the columns that could take such a role, the first whose name hints at it."""
    named, chosen = Roles(RoleSettings()), dict[str, Proposed]()
    for role, why in _SINGLE.items():
        ranked = [
            (named.of(own.name) != role, not own.hints_at(role), place)
            for place, own in enumerate(samples)
            if own.name not in chosen and (named.of(own.name) == role or _fits(own, role, count))
        ]
        if ranked:
            _, is_guess, place = min(ranked)
            chosen[samples[place].name] = Proposed(
                role, why + ", though its name doesn't say so" * is_guess
            )
    return chosen


def _fits(sample: _Sample, role: Role, count: int) -> bool:
    """Numbers could be anything, so a column of them also needs a name that hints at the role."""
    if role == Role.LABEL:
        return sample.is_flag
    if (numbers := sample.numbers) is not None and not (sample.count and sample.hints_at(role)):
        return False
    if role == Role.ID:
        is_unique = sample.count == count and sample.distinct >= 0.99 * count
        return is_unique and not (sample.is_prose or sample.is_date)
    if numbers is None:
        return role == Role.TIME and sample.is_date
    return role == Role.AMOUNT or bool(numbers.min() > 1e8 or (np.diff(numbers) >= 0).all())


def _other_role(sample: _Sample, count: int) -> Proposed:
    named, spread = Roles(RoleSettings()).of(sample.name), f"{sample.distinct:,} values"
    if named in (Role.LOSS, Role.IGNORE, Role.TEXT):
        return Proposed(named, "by its name")
    if sample.count < count / 50 and sample.name.startswith("column "):
        return Proposed(Role.IGNORE, "has no name, and is nearly empty")
    if not sample.count:
        return Proposed(Role.IGNORE, "is empty")
    if sample.is_mail or named == Role.MAIL:
        return Proposed(Role.MAIL, "holds whole mails")
    if sample.is_prose and sample.distinct > _FEW:
        return Proposed(Role.TEXT, "holds sentences")
    if sample.is_date:
        return Proposed(Role.IGNORE, "a second time, which may have been set later")
    is_whole = sample.numbers is None or bool((sample.numbers % 1 == 0).all())
    is_name = is_whole and (
        sample.hints_at(Role.ID) or (sample.numbers is None and sample.hints_at(Role.ENTITY))
    )
    if named == Role.ENTITY or (
        is_name and sample.distinct > _FEW and not sample.hints_at(Role.CATEGORY)
    ):
        return Proposed(Role.ENTITY, f"{spread}, each with a history")
    if sample.numbers is None or is_name or (is_whole and sample.hints_at(Role.CATEGORY)):
        if sample.distinct == count > _FEW:
            return Proposed(Role.IGNORE, "differs in every row")
        return Proposed(Role.CATEGORY, spread)
    if sample.distinct == count > _FEW and (np.diff(sample.numbers) == 1).all():
        return Proposed(Role.IGNORE, "counts the rows")
    return Proposed(Role.NUMBER, f"from {sample.numbers.min():g} to {sample.numbers.max():g}")


def _leak(sample: _Sample, role: Role, labels: Array) -> str | None:
    """A column gives the label away if, by itself, it finds most bad events and next to no good."""
    known, groups = labels != UNKNOWN, np.zeros(len(labels), int)
    bad = (labels == BAD)[known]
    if min(bad.sum(), (~bad).sum()) < 5:
        return None
    groups[sample.column.rows] = 1
    if sample.distinct <= _FEW:
        groups[sample.column.rows] += sample.column.values.dictionary_encode().indices.to_numpy()
    sizes, bads = np.bincount(groups[known]), np.bincount(groups[known], bad)
    pure = (bads >= 0.99 * sizes) & (sizes >= 5)
    found = bads[pure].sum() / bad.sum()
    if role == Role.NUMBER and sample.numbers is not None:
        for sign in (1, -1):
            ranks = np.full(len(labels), -np.inf)
            ranks[sample.column.rows] = sign * sample.numbers
            above = (ranks[known][bad] > ranks[known][~bad].max()).mean()
            found = max(found, above if above >= 0.9 else 0)
    return (
        f"gives the label away: alone, it tells {found:.0%} of the bad events"
        if found >= 0.5
        else None
    )
