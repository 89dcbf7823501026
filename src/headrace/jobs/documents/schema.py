"""Checking one level of a document against a pydantic model, in messages that quote no value."""

from collections.abc import Collection, Iterator
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from headrace.jobs.documents.document import Document, Path
from headrace.jobs.errors import closest, hint

#: A column's name, which may be written as a whole number. No other number stands for text, since
#: the path `2031.10` or the password `007` would change on the way.
Name = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]


class Schema(BaseModel):
    """One level of a job. A part with keys of its own is `Any` here, and has its own schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    #: Keys that the original tool accepts and we don't.
    unsupported: ClassVar[Collection[str]] = ()

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return []  # values may be passwords


S = TypeVar("S", bound=Schema)


def check(document: Document, path: Path, schema: type[S]) -> S | None:
    """The part at `path` as a `schema`, or `None` once its mistakes have been reported."""
    data = document.get(path)
    holder = document.get(path[:-1])
    if path and not (isinstance(holder, list) or (isinstance(holder, dict) and path[-1] in holder)):
        # A missing part is its holder's mistake, unless every key of it may be left out.
        required = any(field.is_required() for field in schema.model_fields.values())
        return None if required else schema()
    if not isinstance(data, dict | None):
        kind = "a list" if isinstance(data, list) else "a single value"
        document.report(path, f"expected keys and values, found {kind}")
        return None
    known = [field.alias or name for name, field in schema.model_fields.items()]
    data = data or {}
    unknown = [key for key in data if key not in known]
    if schema.model_config["extra"] != "forbid":
        unknown = []
    for key in unknown:
        if key in schema.unsupported:
            document.report((*path, key), f"the option {key!r} is not supported")
        elif data[key] is None and not (str(key).isidentifier() and closest(key, known)):
            # Not shown, since it may be `password:secret`, or the part of one after a comma.
            advice = "put a space after its colon, or quotes around text that holds a comma"
            document.report(path, f"an unknown key has no value; {advice}")
        else:
            document.report((*path, key), f"unknown key {key!r}{hint(key, known)}")
    misspelled = {closest(key, known) for key in unknown}
    try:
        return schema.model_validate({key: data[key] for key in data if key not in unknown})
    except ValidationError as error:
        for inner, message in complaints(error, data):
            if not (inner and inner[0] in misspelled and inner[0] not in data):
                document.report((*path, *inner), message)
    return None


def choice(document: Document, path: Path, choices: Collection[str]) -> str | None:
    """The one of `choices` that stands at `path`, in any letter case."""
    value = document.get(path)
    for each in choices:
        if isinstance(value, str) and each.casefold() == value.casefold():
            return each
    if value is not None:  # the schema reports a missing key
        document.report(path, f"unknown {path[-1]} {value!r}{hint(value, choices)}")
    return None


def complaints(error: ValidationError, data: Any) -> Iterator[tuple[Path, str]]:
    """One message for each place, however many members of a union were tried there."""
    found: dict[Path, list[str]] = {}
    for detail in error.errors(include_input=False, include_url=False):
        path: Path = ()
        value = data
        for key in detail["loc"]:
            # The other parts of a location are the names of a union's members.
            is_item = isinstance(value, list | tuple) and key in range(len(value))
            if is_item or (isinstance(value, dict) and key in value):
                path, value = (*path, key), value[key]
        message = detail["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
        if detail["type"] == "missing":
            path, message = (*path, detail["loc"][-1]), "missing"
        elif detail["type"] == "extra_forbidden":
            message = "unknown key"
        elif detail["type"] == "string_type" and not isinstance(value, dict | list | None):
            message = "expected text in quotes"
        elif detail["type"] == "literal_error" and isinstance(value, str):
            match = closest(value, detail["ctx"]["expected"].split("'")[1::2])
            message += f"; did you mean {match!r}?" if match else ""
        found.setdefault(path, []).append(message)
    for path, messages in found.items():
        yield path, ", or ".join(dict.fromkeys(messages)).replace("or expected", "or")
