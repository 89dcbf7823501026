"""pydantic's models and attrs' classes as records. Neither library is imported here."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, datetime
from typing import Any, NamedTuple, get_args

from typing_extensions import get_type_hints

# Left to pydantic, these would read 20240131 as a moment in 1970.
_MOMENTS = dict.fromkeys(("PastDate", "FutureDate"), date) | dict.fromkeys(
    ("AwareDatetime", "NaiveDatetime", "PastDatetime", "FutureDatetime"), datetime
)


_PLAIN_SCHEMAS = {
    *("model-fields", "model-field", "default", "nullable", "literal", "enum", "none", "list"),
    *("str", "int", "float", "bool", "decimal", "date", "datetime", "time", "uuid", "bytes"),
    *("function-before", "function-after", "no-info", "with-info"),
}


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
            name: ModelField(_hint(model, name), field.is_required(), _keys(model, name, field))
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


def _hint(model: Any, name: str) -> Any:
    """A field's type, or `object` if a validator runs first and must see the cell as it is."""
    field, validators = model.model_fields[name], model.__pydantic_decorators__.field_validators
    modes = {each.info.mode for each in validators.values() if {name, "*"} & {*each.info.fields}}
    marks = {type(each).__name__ for each in field.metadata}
    if modes - {"after"} or marks & {"BeforeValidator", "WrapValidator", "PlainValidator"}:
        return object | None if type(None) in get_args(field.annotation) else object
    return field.annotation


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


def dumped_fields(model: Any) -> tuple[str, ...] | None:
    """The fields of a pydantic model, if `model_dump` would give just their plain values."""
    if not is_pydantic(model) or model.model_dump.__module__ != "pydantic.main":
        return None
    names = tuple(model.model_fields)
    is_open = model.model_config.get("extra") == "allow" or model.__pydantic_root_model__
    if is_open or written_names(model) != names or not model.__pydantic_complete__:
        return None
    schema = model.__pydantic_core_schema__
    return names if _dumps_as_it_is({**schema, "type": None}) else None


def _dumps_as_it_is(schema: object) -> bool:
    """Whether a part of a core schema has no serializer, and no nested record or open type."""
    if isinstance(schema, list):
        return all(map(_dumps_as_it_is, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("serialization") or schema.get("serialization_exclude_if"):
        return False
    kind = schema.get("type")
    is_known = not isinstance(kind, str) or kind in _PLAIN_SCHEMAS
    return is_known and all(_dumps_as_it_is(v) for k, v in schema.items() if k != "metadata")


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
