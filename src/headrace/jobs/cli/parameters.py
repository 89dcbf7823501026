"""From `--set name=value` to the record that a Python job takes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from headrace import Node, Reader
from headrace.extend import input_types
from headrace.io.records.schema import Schema, is_record, reasons, spelling
from headrace.io.records.values import Notation
from headrace.jobs.errors import JobError, hint


def record_class(found: Node[Any, Any] | Reader[Any, Any]) -> type | None:
    """The record class that suits every step that gets the job's input or configuration."""
    kinds = [kind for kind in input_types(found) if isinstance(kind, type) and is_record(kind)]
    return next((kind for kind in kinds if all(each in kind.__mro__ for each in kinds)), None)


def parameters(job: str, kind: type, settings: Sequence[tuple[str, str]]) -> object:
    """The record, or a `JobError` with every mistake."""
    try:
        schema = Schema(kind, Notation(has_options=False), from_text=True)
    except TypeError as error:
        raise JobError(f"{job}: {error}") from None
    names = {spelling(field.name): field.name for field in schema.fields}
    given = {spelling(name): text for name, text in settings}
    problems = [
        f"--set {name}: {kind.__name__} has no such field{hint(name, names.values())}"
        for name, _ in settings
        if spelling(name) not in names
    ]
    counts = Counter(spelling(name) for name, _ in settings)
    values = []
    for field in schema.fields:
        if counts[key := spelling(field.name)] > 1:
            problems.append(f"--set {field.name} is given more than once")
        elif key in given:
            try:
                values.append(schema.value(field, given[key]))
            except ValueError as error:
                problems.append(f"--set {field.name}: {error}")
        elif field.default or field.optional:
            values.append(field.default() if field.default else None)
        else:
            problems.append(f"--set {field.name}=VALUE is needed")
    try:
        if not problems:
            return schema.make(*values)
    except ValueError as error:
        problems += reasons(error)
    raise JobError(*(f"{job}: {problem}" for problem in problems))
