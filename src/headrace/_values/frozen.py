"""Immutable records without `dataclasses`, whose import alone costs more than headrace's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:
    from typing import dataclass_transform


@dataclass_transform(frozen_default=True)
class Frozen:
    """Takes its fields, and their defaults, from the annotations of its subclasses."""

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = [name for name, kind in cls.__annotations__.items() if "ClassVar" not in str(kind)]
        cls._fields = tuple(dict.fromkeys([*cls._fields, *own]))
        type.__setattr__(cls, "__match_args__", cls._fields)

    def __init__(self, *values: object, **named: object) -> None:
        state, fields = self.__dict__, self._fields
        state.update(zip(fields, values))  # noqa: B905
        if named or len(values) != len(fields):
            rest = fields[len(values) :]
            state.update(named)
            unknown = len(values) > len(fields) or any(name not in rest for name in named)
            if unknown or not all(hasattr(self, name) for name in rest):
                raise TypeError(f"{type(self).__name__} takes ({', '.join(fields)})")
        self.__post_init__()

    def __post_init__(self) -> None:
        pass

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def __replace__(self, **changes: Any) -> Self:
        return type(self)(**self._values() | changes)


class Value(Frozen):
    """A frozen record that compares, hashes and prints by its fields."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return self._values() == other._values()

    def __hash__(self) -> int:
        return hash(tuple(self._values().values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._values().items())
        return f"{type(self).__name__}({fields})"
