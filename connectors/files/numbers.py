"""Numbers as files spell them: 1234.5, $1,234.50, 1.234,50 € or (12.00)."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.rows import Column, Rows, mask, matches

NOT_AVAILABLE = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", r"\N"])
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$|^(?i)[+-]?(nan|inf|infinity)$"
# A currency's sign. A code looks like any word, so only a column of numbers can have one.
_SIGN, _CODE = r"[A-Z]{0,2}\p{Sc}", r"|[A-Za-z]{3}|kr\.?|Rs\.?|zł"
_GAP = r"[ '’\x{a0}\x{202f}]"


def _grouped(group: str, decimal: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}((({group}|{_GAP})\d{{2,3}})*({group}|{_GAP})\d{{3}})"
    return rf"^({whole})({decimal}\d+)?$|^{decimal}\d+$"


_WITH_POINT, _WITH_COMMA = _grouped(",", r"\."), _grouped(r"\.", ",")
_MAY_BE_NUMBER = r"^\D{0,5}[\d-][^\pL]*\D{0,4}$"
_EITHER = r"^[1-9]\d{0,2}[.,]\d{3}$"


class Numbers:
    """1,234 can be read in two ways. The file's other numbers say which, or else the user must."""

    def __init__(
        self,
        decimal: str | None,
        all_text: Callable[[str | None], Iterator[pa.Array]],
        points_may_group: Callable[[], bool] = bool,
    ) -> None:
        self._all_text, self._given, self._points_may_group = all_text, decimal, points_may_group
        self._marks: dict[str | None, str | None] = {}

    def read(self, rows: Rows, column: Column, with_units: bool = False) -> list[Column]:
        """The column's numbers, and the rest of it."""
        name, owners, cells = column
        if cells.type != pa.string():
            return [column]
        try:
            cells[:8].cast(pa.float64())  # A failing cast is slow, so a few cells try first.
            plain = Column(name, owners, cells.cast(pa.float64()))
            # Where all have three decimals or none, the points may be between thousands.
            if not (self._given == "," or self._marks.get(name) == "," or _may_be_grouped(cells)):
                return [_finite(plain)]
        except pa.ArrowInvalid:
            pass
        spellings = pc.utf8_trim_whitespace(cells).dictionary_encode()
        texts, places = spellings.dictionary, spellings.indices.to_numpy()
        values, unclear = self._values(name, texts, with_units)
        for place in np.flatnonzero(unclear[places])[:1]:
            cause = "can be read in two ways. Say --decimal . or --decimal ,"
            rows.refuse([owners[place]], f"{cells[place].as_py()!r} {cause}", name)
        is_number = mask(values.is_valid())
        is_text = ~is_number & ~mask(pc.is_in(texts, NOT_AVAILABLE))
        return [
            _finite(Column(name, owners, values.take(places)).where(is_number[places])),
            Column(name, owners, texts.take(places)).where(is_text[places]),
        ]

    def _values(self, name: str, texts: pa.Array, with_units: bool) -> tuple[pa.Array, np.ndarray]:
        """Null for what is no number. Also which ones can't be told."""
        plain = matches(texts, _PLAIN)
        if not (plain | matches(texts, _MAY_BE_NUMBER)).any():
            return pa.nulls(len(texts), pa.float64()), plain
        digits, negative = _bare(texts, with_units)
        point, comma = matches(digits, _WITH_POINT), matches(digits, _WITH_COMMA)
        either, unclear = matches(digits, _EITHER), np.zeros(len(texts), bool)
        mark = self._mark(name, digits, with_units, search=bool(either.any()))
        if mark is None:
            unclear = either & (matches(digits, ",") | self._points_may_group())
        comma &= ~point | (either & (mark == ","))
        marks = pc.if_else(
            comma,
            pc.replace_substring(pc.replace_substring_regex(digits, r"[^\d,]", ""), ",", "."),
            pc.replace_substring_regex(digits, r"[^\d.]", ""),
        )
        spelled = pc.if_else(point | comma, marks, pc.if_else(plain, texts, None))
        signs = np.where(negative & (point | comma), -1.0, 1.0)
        return pc.multiply(spelled.cast(pa.float64()), signs), unclear

    def _mark(self, name: str, digits: pa.Array, with_units: bool, search: bool) -> str | None:
        """The column's decimal mark, or failing that the file's."""
        if self._given:
            return self._given
        if mark := self._marks.get(name) or _shown_mark(digits):
            self._marks[name] = mark
        for scope in (name, None) if search else ():
            if not self._marks.get(name) and scope not in self._marks:
                bare = (_bare(texts, with_units)[0] for texts in self._all_text(scope))
                self._marks[scope] = next(filter(None, map(_shown_mark, bare)), None)
        return self._marks.get(name) or next(filter(None, self._marks.values()), None)


def _bare(texts: pa.Array, with_units: bool) -> tuple[pa.Array, np.ndarray]:
    """Without currency and sign, and whether that sign was a minus."""
    unit, space = f"({_SIGN}{_CODE * with_units})", r"[\s\x{a0}\x{202f}]*"
    signed = pc.replace_substring_regex(texts, rf"^([(+−-]?){unit}{space}", r"\1")
    signed = pc.replace_substring_regex(signed, rf"{space}{unit}(\)?)$", r"\2")
    # In accounts, a dash beside a currency is zero, and a minus may come last.
    signed = pc.if_else(matches(texts, rf"^({_SIGN}){space}-$"), "0", signed)
    digits = pc.replace_substring_regex(signed, r"^\((.*)\)$|^[+−-](.*)$|^(.*)-$", r"\1\2\3")
    return digits, matches(signed, r"^[(−-]|-$")


def _shown_mark(digits: pa.Array) -> str | None:
    point, comma = matches(digits, _WITH_POINT), matches(digits, _WITH_COMMA)
    points, commas = (point & ~comma).sum(), (comma & ~point).sum()
    return "," if commas > points else "." if points else None


def _may_be_grouped(cells: pa.Array) -> bool:
    def all_fit(some: pa.Array) -> bool:
        return bool(matches(some, r"^-?\d{1,3}(\.\d{3})?$").all())

    return all_fit(cells[:8]) and bool(matches(cells, r"\.").any()) and all_fit(cells)


def _finite(numbers: Column) -> Column:
    return numbers.where(np.isfinite(numbers.values.to_numpy(zero_copy_only=False)))
