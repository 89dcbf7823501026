"""A parsed ingestion job and its configuration, checked and turned into steps."""

import os
from collections.abc import Mapping, Sequence
from copy import copy
from datetime import datetime
from typing import Any

from headrace import each
from headrace.jobs.assembly import AnyNode, Job, Outlet, Steps, assemble
from headrace.jobs.custom import Custom
from headrace.jobs.documents.document import Document, read_text
from headrace.jobs.documents.hocon_file import read_hocon
from headrace.jobs.errors import JobError, closest, hint
from headrace.jobs.ingestion import validators
from headrace.jobs.ingestion.periods import PERIODS, Section, moment
from headrace.jobs.ingestion.syntax import Operator, Script, parse
from headrace.jobs.operators import max_rejects, write_rejects


def from_file(
    file: str,
    name: str | None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None,
    at: datetime | None,
) -> Job:
    script = parse(read_text(file), file)
    if name not in (None, script.name):
        raise JobError(f"{file}: there is no job {name!r}{hint(name, [script.name])}")
    if isinstance(config, Mapping | None):
        settings = Document("config" if config is not None else "", dict(config or {}))
    else:
        settings = read_hocon(os.fspath(config))
    builder = _Builder(file, script, settings, at)
    trunk = builder.path(script.trunk, must_sink=not script.forks)
    forks = [builder.path(operators, must_sink=True, forked=True) for operators in script.forks]
    if problems := [*builder.problems, *settings.messages()]:
        raise JobError(*problems) from builder.cause
    return assemble(script.name, trunk, forks)


class _Builder:
    def __init__(self, file: str, script: Script, settings: Document, at: datetime | None) -> None:
        self.file = file
        self.settings = settings
        self.problems: list[str] = []
        self.cause: BaseException | None = None
        operators = [operator for path in (script.trunk, *script.forks) for operator in path]
        names = list(dict.fromkeys(each.section for each in operators if each.section))
        self.unused = [name for name in settings.data if name not in names]
        self.sections = {name: self.values(name) for name in names}
        frequency = self.frequency()
        if at and not frequency:
            self.problems.append(f"{file}: a period was chosen, but no section has a frequency")
        self.at = moment(at, frequency)

    def values(self, name: str) -> Mapping[str, Any]:
        path = (name,) if name in self.settings.data else tuple(name.split("."))
        self.settings.expand(path)
        values = self.settings.get(path)
        if not isinstance(values, dict | None):
            self.settings.report(path, "expected a section, as in name { key = value }")
        return values if isinstance(values, dict) else {}

    def frequency(self) -> str | None:
        blocks = {
            f"{name}.{key}": block
            for name, values in self.sections.items()
            for key in ("input", "output", "rejects")
            if isinstance(block := values.get(key), dict) and str(block.get("frequency")) in PERIODS
        }
        folders = {place: str(block.get("path", "")).rstrip("/") for place, block in blocks.items()}
        read = {folder for place, folder in folders.items() if folder and place.endswith(".input")}
        for place, folder in folders.items():
            if folder in read and not place.endswith(".input"):
                problem = "is also the input's folder, so a second run would read its own output"
                self.settings.report((), f"{place}.path {problem}")
        places = {block["frequency"]: place for place, block in blocks.items()}
        if len(places) > 1:
            mixed = " but ".join(f"{place} is {frequency}" for frequency, place in places.items())
            self.settings.report((), f"a job has one frequency, and here {mixed}")
        return next(iter(places), None)

    def report(self, operator: Operator, problem: str) -> None:
        self.problems.append(f"{self.file}:{operator.line}: {problem}")

    def path(self, operators: Sequence[Operator], must_sink: bool, forked: bool = False) -> Steps:
        steps: list[AnyNode | Outlet] = []
        shared = forked
        for operator in operators:
            if shared and operator.kind == "TRANSFORM":
                steps.append(each(own_copy))
            shared = operator.kind == "SINK" or (shared and operator.kind != "TRANSFORM")
            try:
                steps += self.steps(operator)
            except ImportError:  # a missing extra, which is no mistake in the job
                raise
            except Exception as error:  # a Reader runs the user's code on its section
                self.refuse(operator, error)
        if must_sink and operators[-1].kind != "SINK":
            self.report(operators[-1], "these records go nowhere; end this path with a SINK")
        return steps

    def steps(self, operator: Operator) -> Steps:
        section = Section(self.sections.get(operator.section or "", {}), self.at)
        custom = Custom.load(operator.path, section, takes=int(operator.kind != "SOURCE"))
        if operator.kind == "SOURCE":
            return [custom.as_source()]
        if operator.kind == "SINK":
            return [Outlet(custom.as_sink())]
        label = f"{custom.name} at {os.path.basename(self.file)}:{operator.line}"
        if operator.kind == "TRANSFORM":
            return custom.as_transform(label)
        if not operator.optional:
            if "rejects" not in section and "max_rejects" in section:
                raise JobError("max_rejects: it needs rejects.path, a file for those records")
            rejects = write_rejects(section) if "rejects" in section else None
            return validators.mandatory(custom, label, rejects, max_rejects(section))
        if "rejects" in section or "max_rejects" in section:
            raise JobError("rejects: an OPTIONAL validator passes every record on")
        return validators.optional(custom, label)

    def refuse(self, operator: Operator, error: Exception) -> None:
        if any(path[:1] == (operator.section,) for path, _ in self.settings.problems):
            return  # it follows from a mistake that is reported in the configuration
        if type(error) is ValueError:
            self.cause = self.cause or error.__cause__
            self.report(operator, str(error))
            return
        if isinstance(error, JobError):
            problems = error.problems
        else:
            self.cause = self.cause or error
            problems = (f"{operator.path} raised {type(error).__name__}: {error}",)
        for problem in problems:
            self.report(operator, f"{self.whereabouts(operator.section)}: {problem}")

    def whereabouts(self, name: str | None) -> str:
        if name is None:
            return 'with no AS "name", the operator has no section'
        if self.sections[name]:
            return f"in the section {name!r} of {self.settings.file}"
        if not self.settings.file:
            return f"the section {name!r} needs a configuration file (--config)"
        match = closest(name, self.unused)
        advice = f" (did you mean {match!r}?)" if match else ""
        return f"{self.settings.file} has no section {name!r}{advice}"


def own_copy(record: Any) -> Any:
    """`fork` copies dicts and lists; a transform may change a record of any class in place."""
    return copy(record) if hasattr(record, "__dict__") or hasattr(record, "__slots__") else record
