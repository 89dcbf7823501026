"""The `opts` of a source or destination, as Ruby's CSV and JSON libraries name them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, field_validator, model_validator

from headrace.io.formats.layout import MAX_FIELD
from headrace.io.text import MAX_LINE
from headrace.jobs.documents.schema import Name, Schema
from headrace.jobs.transforms.rows import list_of


def _switch(value: object) -> object:
    """Ruby's YAML reads these words as booleans."""
    words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
    return words.get(value.lower(), value) if isinstance(value, str) else value or False


_SWITCH = BeforeValidator(_switch)
_ONE_OR_MORE = BeforeValidator(list_of)
Converter = Literal["integer", "float", "numeric", "date", "date_time", "all"]


class TextOptions(Schema):
    encoding: str = "utf-8"
    max_line: int = Field(default=MAX_LINE, ge=1)
    members: str | None = None
    allow_empty: bool = False

    @field_validator("encoding")
    @classmethod
    def _python_name(cls, name: str) -> str:
        """Ruby writes `bom|utf-8`, and `external:internal`."""
        name = name.lower().removeprefix("bom|").partition(":")[0]
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"unknown encoding {name!r}") from None
        return name


class JsonOptions(TextOptions):
    allow_nan: bool = False
    max_nesting: Annotated[int, _SWITCH] = Field(100, ge=0)
    symbolize_names: bool = True  # a key is text either way
    decimal_class: Literal["BigDecimal", "Float"] | None = None


class CsvOptions(TextOptions):
    """One set for both directions, as in Ruby, so that an anchor can serve both."""

    unsupported = frozenset(
        {"empty_value", "write_empty_value", "return_headers", "unconverted_fields"}
        | {"write_converters", "field_size_limit", "max_field_size"}
        | {"internal_encoding", "external_encoding"}
    )

    col_sep: str | None = Field(None, min_length=1)
    quote_char: str | None = Field('"', min_length=1, max_length=1)
    row_sep: Literal["auto", "\n", "\r\n", "\r"] = "auto"
    headers: Annotated[StrictBool | list[Name], _SWITCH] = False

    header_converters: Annotated[
        list[Literal["symbol", "symbol_raw", "downcase"]], _ONE_OR_MORE
    ] = Field(["symbol"])
    converters: Annotated[list[Converter], _ONE_OR_MORE] = Field([])
    skip_blanks: bool = True  # blank lines are always skipped, and counted
    skip_lines: str | None = Field(None, min_length=1)
    strip: Annotated[StrictBool | str, _SWITCH] = False
    liberal_parsing: bool = False
    nil_value: Any = None
    skip_rows: int = Field(0, ge=0)
    escape: str | None = Field(None, min_length=1, max_length=1)
    pad: bool = False
    unique_names: bool = False
    missing: Annotated[list[Name], _ONE_OR_MORE] | None = None
    max_field: int = Field(MAX_FIELD, ge=1)

    write_headers: bool = False
    force_quotes: Annotated[StrictBool | list[StrictInt | str], _SWITCH] = False
    quote_empty: bool = True
    write_nil_value: Any = None

    @field_validator("col_sep")
    @classmethod
    def _separator(cls, separator: str | None) -> str | None:
        if separator == "\\t":
            raise ValueError('this is a backslash and a t; for a tab, write "\\t" in double quotes')
        return separator

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        if set(self.col_sep or ",") & {self.quote_char, "\r", "\n"}:
            raise ValueError("col_sep cannot hold a line end or the quote_char")
        if (
            self.escape is not None
            and self.escape in f"{self.quote_char or ''}{self.col_sep or ','}\r\n"
        ):
            raise ValueError("escape cannot be a line end, the quote_char or a part of col_sep")
        if isinstance(self.headers, list) and len(set(self.headers)) < len(self.headers):
            raise ValueError("headers names a column twice")
        return self
