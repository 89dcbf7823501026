"""pydantic's models and attrs' classes as records. Neither library is imported here."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, datetime
from typing import Any, NamedTuple

from typing_extensions import get_type_hints

# Left to pydantic, these would read 20240131 as a moment in 1970.
_MOMENTS = dict.fromkeys(("PastDate", "FutureDate"), date) | dict.fromkeys(
    ("AwareDatetime", "NaiveDatetime", "PastDatetime", "FutureDatetime"), datetime
)


class ModelField(NamedTuple):
    hint: Any
    is_required: bool
    keys: tuple[str, ...]  # that stand for it in the data; the class is given the first


def is_pydantic(kind: type) -> bool:
    return hasattr(kind, "__pydantic_fields_set__") and hasattr(kind, "model_validate")


def is_model(kind: type) -> bool:
    """Whether the class has validators and defaults of its own, which it applies when called."""
    return is_pydantic(kind) or hasattr(kind, "__attrs_attrs__")


def model_fields(model: Any) -> dict[str, ModelField]:
    if is_pydantic(model):
        model.model_rebuild(_parent_namespace_depth=0)  # for a field whose class came later
        return {
            name: ModelField(field.annotation, field.is_required(), _keys(model, name, field))
            for name, field in model.model_fields.items()
        }
    hints = get_type_hints(model, localns={model.__name__: model})
    return {
        field.name: ModelField(
            hints.get(field.name, field.type or Any),
            repr(field.default) == "NOTHING",
            (field.alias,),
        )
        for field in model.__attrs_attrs__
        if field.init
    }


def _keys(model: Any, name: str, field: Any) -> tuple[str, ...]:
    if (alias := field.validation_alias) is None:
        return (name,)
    keys = tuple(key for key in getattr(alias, "choices", [alias]) if isinstance(key, str))
    if not keys:
        raise TypeError(f"{model.__name__}.{name}: an AliasPath names no column; nest a model")
    return keys if model.model_config.get("validate_by_alias", True) else (name, *keys)


def written_names(model: Any) -> tuple[str, ...]:
    """The keys that a pydantic model's `model_dump` gives."""
    by_alias = model.model_config.get("serialize_by_alias")
    plain = {n: f.serialization_alias for n, f in model.model_fields.items() if not f.exclude}
    computed = {name: field.alias for name, field in model.model_computed_fields.items()}
    return tuple(alias if by_alias and alias else n for n, alias in (plain | computed).items())


def moment_type(hint: Any) -> Any:
    """`date` or `datetime` for pydantic's stricter kinds of them; else the hint itself."""
    is_theirs = getattr(hint, "__module__", None) == "pydantic.types"
    return _MOMENTS.get(getattr(hint, "__name__", ""), hint) if is_theirs else hint


def builder(model: Any) -> Callable[[dict[str, Any]], Any]:
    """A function that makes an instance, and raises a ValueError if a validator objects."""
    if is_pydantic(model):
        return model.model_validate  # type: ignore[no-any-return]

    def build(values: dict[str, Any]) -> Any:
        try:
            return model(**values)
        except (ValueError, TypeError) as error:
            # attrs' own validators raise these with a message, the attribute, and more.
            if len(error.args) > 1 and type(error.args[1]).__name__ == "Attribute":
                raise ValueError(error.args[0]) from None
            raise

    return build


def validation_problems(error: Any) -> tuple[str, ...]:
    """Each complaint in pydantic's error, whose own text quotes the whole row; else nothing."""
    if type(error).__module__.partition(".")[0] != "pydantic_core" or not hasattr(error, "errors"):
        return ()
    return tuple(
        (f"column {'.'.join(map(str, each['loc']))!r}: " if each["loc"] else "")
        + each["msg"].removeprefix("Value error, ")
        for each in error.errors()
    )
