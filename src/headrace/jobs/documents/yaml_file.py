"""YAML job files, with Ruby's symbols. Values are built here, to locate and count them."""

import re
import warnings
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.scanner import Scanner

from headrace.jobs.documents.document import MAX_DEPTH, TOO_DEEP, Document, Path, read_text
from headrace.jobs.errors import JobError

MAX_VALUES = 200_000
_TAG = "tag:yaml.org,2002:"
# As a number, a code such as 007 would lose its zeros. Ruby reads 12E3 and 0o17 as text too.
_CODE = re.compile(r"[+-]?(0[\do].*|[\d_]+[eE][+-]?\d+|[\d_]*\.[\d_]*[eE]\d+)")
_SYMBOL = re.compile(r""":(?:"(.*)"|'(.*)'|(\w.*))""")


class _Scanner(Scanner):
    def check_value(self) -> Any:
        """In `{id: :code}` and `[:a, :b]`, a colon before a letter starts a symbol."""
        after_quoted_key = self.reader.pointer and self.reader.peek(-1) in "\"'"
        if self.flow_level and re.match(r"\w", self.reader.peek(1)) and not after_quoted_key:
            return False
        return super().check_value()

    def fetch_flow_collection_start(self, *args: Any, **kwargs: Any) -> None:
        # The scanner looks ahead through brackets, in quadratic time.
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(*args, **kwargs)


def read_yaml(file: str) -> Document:
    text = read_text(file)
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _Scanner
    # ruamel's own messages and warnings quote the line, which may hold a password.
    try:
        with warnings.catch_warnings(action="ignore"):
            root = yaml.compose(text)
    except MarkedYAMLError as error:
        problem = _explain(error, text)
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        problem = f"{line}: a control character, which YAML does not allow"
    except RecursionError:
        problem = f" {TOO_DEEP}"
    else:
        builder = _Builder(Document(file, None), yaml)
        builder.document.data = root and builder.value(root, ())
        return builder.document
    raise JobError(f"{file}:{problem}")


def _explain(error: MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark
    problem = re.sub(r" (alias|tag handle) '.*'", r" \1; quote text that starts so", error.problem)
    if text[mark.index : mark.index + 1] == "\t":
        problem = "YAML allows no tab here; use spaces"
    elif (index := text.find(":\xa0", 0, mark.index)) >= 0:
        line = text.count("\n", 0, index) + 1
        problem += f" (line {line} has a no-break space after its colon)"
    elif error.context and error.context_mark and error.context_mark.line != mark.line:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    return f"{mark.line + 1}:{mark.column + 1}: {problem}"


class _Builder:
    def __init__(self, document: Document, yaml: YAML) -> None:
        self.document = document
        self.yaml = yaml
        self.values = 0

    def refuse(self, node: Node, problem: str) -> NoReturn:
        raise JobError(f"{self.document.file}:{node.start_mark.line + 1}: {problem}") from None

    def count(self, node: Node, depth: int) -> None:
        # Long text counts for more, or a few aliases of it would fill the memory.
        self.values += 1 + len(node.value) // 100
        if self.values > MAX_VALUES:
            self.refuse(node, f"more than {MAX_VALUES:,} values once aliases are expanded")
        if depth > MAX_DEPTH:
            self.refuse(node, TOO_DEEP)

    def value(self, node: Node, path: Path) -> Any:
        self.count(node, len(path))
        self.document.lines.setdefault(path, node.start_mark.line + 1)
        if node.anchor:
            self.document.anchored.add(path)
        if isinstance(node, ScalarNode):
            return self.scalar(node)
        if node.tag not in (f"{_TAG}seq", f"{_TAG}map"):
            self.refuse(node, "YAML tags are not supported")
        if isinstance(node, SequenceNode):
            return [self.value(item, (*path, index)) for index, item in enumerate(node.value)]
        mapping = {}
        for name, (key, item) in self.entries(node, len(path)).items():
            self.document.lines[*path, name] = key.start_mark.line + 1
            mapping[name] = self.value(item, (*path, name))
        return mapping

    def entries(self, node: Node, depth: int) -> dict[str, tuple[Node, Node]]:
        """A mapping's keys in the order written, with those of `<<` merged in."""
        if not isinstance(node, MappingNode):
            self.refuse(node, "<< needs a mapping, or a list of them")
        entries: dict[str, tuple[Node, Node]] = {}
        own = set()
        for key, item in node.value:
            self.count(key, depth)
            if key.tag == f"{_TAG}merge":
                for base in item.value if isinstance(item, SequenceNode) else [item]:
                    self.count(base, depth)
                    for name, entry in self.entries(base, depth + 1).items():
                        entries.setdefault(name, entry)
                continue
            if not isinstance(key, ScalarNode):
                self.refuse(key, "a key must be a name; put text that holds { or [ in quotes")
            if (name := _text(key)) in own:
                self.refuse(key, f"the key {name!r} is given twice")
            own.add(name)
            entries[name] = key, item
        return entries

    def scalar(self, node: ScalarNode) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind in ("str", "value", "merge", "!ruby/symbol") or _CODE.fullmatch(node.value):
            return _text(node)
        if kind not in ("null", "bool", "int", "float", "timestamp"):
            self.refuse(node, "YAML tags are not supported; put text that starts with ! in quotes")
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, LookupError, YAMLError):
            return node.value


def _text(node: ScalarNode) -> str:
    symbol = None if node.style else _SYMBOL.fullmatch(node.value)
    return "".join(symbol.groups("")) if symbol else str(node.value)
