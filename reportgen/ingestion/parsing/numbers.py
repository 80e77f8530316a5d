"""Numbers as people write them, alone in a cell or as a vector such as "[0.1, 0.9]"."""

import math
import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import pyarrow as pa
from narwhals.typing import FrameT

MISSING_MARKERS = frozenset(["", "na", "n/a", "nan", "-nan", "null", "none", "?", "#n/a", "<na>", "\\n"])
# SAS and Stata write a missing number as ".", and a special missing value as ".A" to ".Z" or "._".
SAS_MISSING_MARKERS = frozenset(f".{suffix}" for suffix in ("", "_", *string.ascii_lowercase))
NUMERIC_MISSING_MARKERS = MISSING_MARKERS | SAS_MISSING_MARKERS | {"-", "–"}
# These markers can also be the name of a real class.
AMBIGUOUS_MISSING_MARKERS = frozenset(["na", "n/a", "null", "none"])

_REPR_PREFIX = r"^ *(?:tensor|array|tf\.Tensor|Array|Decimal|np\.[a-z]+[0-9_]*|numpy\.[a-z]+[0-9_]*)\(\[*'?"
_REPR_PREFIX_OR_SUFFIX = _REPR_PREFIX + r"|'?\]*(?:, *[a-z_]+=.*)?\) *$"
_SPACES = " \t\u00a0\u202f"
# Brackets are included because Keras writes a single score as [0.3].
_SYMBOLS = r"$€£¥₹\[\]"
_IGNORED_CHARACTERS = _SPACES + _SYMBOLS + "'"
_MAX_FORMAT_VOTES = 9


@dataclass(frozen=True)
class NumberFormat:
    """A decimal separator and a thousands separator, with parsers for numbers that use them."""

    decimal: str
    thousands: str
    # Whether cells are Python reprs, such as "tensor(0.3)".
    is_wrapped: bool = False

    @property
    def pattern(self) -> str:
        """The regex for one number, in the syntax common to Python, RE2 and Java."""
        point, padding = f"[{self.decimal}]", f"[{_SPACES}{_SYMBOLS}]*"
        integer_part = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{self.thousands}{_SPACES}'][0-9]{{3}})+)"
        mantissa = f"(?:{integer_part}(?:{point}[0-9]*)?|{point}[0-9]+)"
        return f"^{padding}[-+−]?{padding}{mantissa}(?:[eE][-+−]?[0-9]+|{padding}%)?{padding}$"

    @cached_property
    def _compiled_pattern(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    def can_parse(self, text: str) -> bool:
        """Return whether `text` is a number in this format."""
        return self._compiled_pattern.match(unwrap_repr(text)) is not None

    def parse_column(self, column: nw.Expr) -> nw.Expr:
        """Parse the string `column` as floats: null where a cell is missing, infinity where it is invalid."""
        if self.is_wrapped:
            column = column.str.replace_all(_REPR_PREFIX_OR_SUFFIX, "")
        float_text = column.str.replace_all(f"[{self.thousands}{_IGNORED_CHARACTERS}]", "")
        # "57.3e-2" parses to exactly the same float as "0.573"; dividing by 100 does not.
        for old, new in (("−", "-"), ("%", "e-2"), (",", ".")):
            float_text = float_text.str.replace_all(old, new, literal=True)
        validated_text = nw.when(column.str.contains(self.pattern)).then(float_text).otherwise(nw.lit("inf"))
        return nw.when(is_present(column)).then(validated_text).cast(nw.Float64)

    def convert_column(self, column: nw.Expr, dtype: nw.dtypes.DType) -> nw.Expr:
        """Convert `column`, of any `dtype`, to floats, with null and infinity as in `parse_column`."""
        if dtype.is_float():
            return nw.when(~column.is_nan()).then(column).cast(nw.Float64)
        if dtype.is_numeric() or dtype == nw.Boolean:
            return column.cast(nw.Float64)
        return self.parse_column(column.cast(nw.String))

    def parse_cells(self, texts: Sequence[str]) -> list[float | None]:
        """Parse `texts` as floats, with None and infinity as in `parse_column`."""
        return list(make_text_frame(texts).select(number=self.parse_column(nw.col("text")))["number"].to_list())


POINT_FORMAT = NumberFormat(decimal=".", thousands=",")
COMMA_FORMAT = NumberFormat(decimal=",", thousands=".")
# Keyed by the value of --decimal.
NUMBER_FORMATS: dict[str | None, NumberFormat] = {"point": POINT_FORMAT, "comma": COMMA_FORMAT}


def is_wrapped(text: str) -> bool:
    """Return whether `text` is the Python repr of one scalar, such as "tensor(0.3)"."""
    return (
        "(" in text and re.match(_REPR_PREFIX, text) is not None and "," not in re.sub(_REPR_PREFIX_OR_SUFFIX, "", text)
    )


def unwrap_repr(text: str) -> str:
    """Return the scalar inside a repr such as "tensor(0.3)", or `text` itself if it is not a repr."""
    return re.sub(_REPR_PREFIX_OR_SUFFIX, "", text) if is_wrapped(text) else text


def is_missing(text: str) -> bool:
    """Return whether `text` marks a missing value in a numeric column."""
    return text.strip().lower() in NUMERIC_MISSING_MARKERS


def is_number(text: str) -> bool:
    """Return whether `text` is a number with either a decimal point or a decimal comma."""
    return POINT_FORMAT.can_parse(text) or COMMA_FORMAT.can_parse(text)


def infer_number_format(cells: Iterable[str]) -> NumberFormat | None:
    """Return the majority format of the first unambiguous `cells`, or None if no cell is unambiguous."""
    votes = []
    for cell in cells:
        if ("." in cell or "," in cell) and POINT_FORMAT.can_parse(cell) != COMMA_FORMAT.can_parse(cell):
            votes.append(POINT_FORMAT if POINT_FORMAT.can_parse(cell) else COMMA_FORMAT)
            if len(votes) == _MAX_FORMAT_VOTES:
                break
    return max(votes, key=votes.count) if votes else None


def is_present(column: nw.Expr) -> nw.Expr:
    """Return a mask of the cells of the string `column` that are not missing-value markers."""
    return ~column.str.strip_chars(_SPACES).str.to_lowercase().is_in(sorted(NUMERIC_MISSING_MARKERS))


def make_text_frame(texts: Sequence[str]) -> nw.DataFrame[Any]:
    """Return a frame with `texts` in one column, named "text"."""
    frame: nw.DataFrame[Any] = nw.from_native(pa.table({"text": pa.array(texts, pa.string())}))
    return frame


def split_vectors(texts: Sequence[str]) -> list[list[str] | None]:
    """Split each of `texts` into its unparsed elements, or None for a missing cell."""
    return list(make_text_frame(texts).select(elements=_split_column(nw.col("text")))["elements"].to_list())


def get_vector_size(text: str) -> int:
    """Return the number of elements in `text`, or 0 if it is not a vector of at least two numbers."""
    if text.count("[") != text.count("]") or "[" not in text:
        return 0
    elements = split_vectors([text])[0] or []
    return len(elements) if len(elements) > 1 and all(map(POINT_FORMAT.can_parse, elements)) else 0


def add_element_columns(frame: FrameT, column: str, names: Sequence[str]) -> FrameT:
    """Add one float column to `frame` for each element of the vectors in `column`, named by `names`.

    A vector whose length differs from that of `names` is invalid, so all of its elements become infinity.
    """
    dtype = frame.collect_schema()[column]
    vector, element_dtype = nw.col(column), getattr(dtype, "inner", nw.String())
    if dtype == nw.String:
        vector = _split_column(vector)
    elif dtype == nw.Array:
        vector = vector.cast(nw.List(element_dtype))
    size = nw.col("vector").list.len()
    frame = frame.with_columns(vector=vector).with_columns(
        vector=nw.when(size == len(names)).then(nw.col("vector")),
        size_mismatch=nw.when(size != len(names)).then(nw.lit(math.inf)),
    )
    frame = frame.with_columns(**{name: nw.col("vector").list.get(index) for index, name in enumerate(names)})
    float_columns = {
        name: nw.coalesce(POINT_FORMAT.convert_column(nw.col(name), element_dtype), "size_mismatch") for name in names
    }
    return frame.with_columns(**float_columns).drop("vector", "size_mismatch")


def _split_column(column: nw.Expr) -> nw.Expr:
    """Split each cell of the string `column` into a list, at the commas, semicolons or spaces inside its brackets."""
    contents = column.str.replace_all(r"^[^\[]*\[+\s*|\s*\][^\[]*$", "")
    return nw.when(is_present(column)).then(contents.str.replace_all(r"\s*[,;]\s*|\s+", ",")).str.split(",")
