"""A checkpoint as one run knows it, and whether it is still the one that gave the results.

What it reaches is read as the run starts, and again at its first item, since an earlier step may
have loaded a prompt meanwhile. But that step may as well be counting, which leaves another number
in every run. So what the run has set is not compared if it is a tally: something that is seen to
change while a checkpoint is at work, other than a text that the checkpoint only reads.
"""

from __future__ import annotations

from collections.abc import Callable
from hashlib import blake2b
from itertools import count

from headrace._core.plan import text
from headrace._resuming.fingerprint import ASIDE, Fingerprint
from headrace._resuming.journal import OF_VERSION_1, Parts
from headrace._resuming.keys import CanonicalRepr
from headrace._resuming.records import Checkpoint

_SET = f"{ASIDE}as the run set it"
_ANY = "*"

#: For each part that has changed, its old digests and its new one.
Changes = dict[str, tuple[list[str], str]]


class Point:
    def __init__(
        self, plan: Checkpoint, salt: bytes, digest: Callable[[str], str], stored: Parts
    ) -> None:
        self.plan, self.name, self.stored, self._digest = plan, text.subject(plan), stored, digest
        self.fingerprint = Fingerprint(plan, digest)
        self.identity = Fingerprint(plan, digest, shallow=True).parts
        self.parts = self.fingerprint.parts.copy()
        self._hasher = blake2b(ascii(self.name).encode(), key=salt, digest_size=16)
        self.canonical = CanonicalRepr()
        self.reviewed = -1  # How many of the classes in its inputs are in the fingerprint.
        self.recorded, self.has_reused, self.is_unmatched = count(1), False, False

    def key(self, spelling: str) -> bytes:
        (hasher := self._hasher.copy()).update(spelling.encode())
        return hasher.digest()

    @property
    def has_begun(self) -> bool:
        return self.reviewed >= 0

    def read_input(self, met: dict[object, None], tallies: set[str]) -> None:
        """Add the classes in the input to the fingerprint, since a step may call their methods."""
        if not self.has_begun:
            self.fingerprint = Fingerprint(self.plan, self._digest)
            for label, digest in self.fingerprint.parts.items():
                if digest != self.parts.get(label) or label + _SET in self.stored:
                    self.parts[label + _SET] = digest
                    if _last_word(label) in tallies:
                        self.stored[label + _SET] = [_ANY]
        known = set(self.fingerprint.parts)
        self.fingerprint.extend(met)
        self.parts |= {k: v for k, v in self.fingerprint.parts.items() if k not in known}

    def changes(self) -> Changes:
        """The parts that differ from the stored ones. One that came or went shows in its parent."""
        found = {label: (self._allowed(label), new) for label, new in self.parts.items()}
        return {
            k: (old, new) for k, (old, new) in found.items() if old and not {new, _ANY} & {*old}
        }

    def _allowed(self, label: str) -> list[str]:
        twin = label.removesuffix(_SET) if label.endswith(_SET) else label + _SET
        return self.stored.get(label) or self.stored.get(twin, [])[:1]

    def adopt(self) -> None:
        """Take the stored results to be those of the step as it is now."""
        self.stored.pop(OF_VERSION_1, None)
        for label, new in self.parts.items():
            if not {new, _ANY} & {*self.stored.get(label, ())}:
                self.stored[label] = [new]

    def was_set(self) -> bool:
        return any(label.endswith(_SET) for label in self.parts)

    def allow_own_changes(self, tallies: set[str]) -> None:
        """Accept what the step has changed itself, such as a count of its calls or a cache."""
        (now := Fingerprint(self.plan, self._digest)).extend(self.canonical.met.copy())
        for label, new in now.parts.items():
            is_set = label + _SET in self.stored
            if self.parts.get(label, new) != new and (self.has_begun or is_set):
                self.stored[label] = [*self.stored.get(label, ())[:1], new]
            before = self.fingerprint.parts
            is_known = label in before or label.rpartition(ASIDE)[0] in before
            if (
                self.has_begun
                and is_known
                and before.get(label) != new
                and not now.is_setting(label)
            ):
                tallies.add(_last_word(label))
                if is_set:
                    self.stored[label + _SET] = [_ANY]


def _last_word(label: str) -> str:
    """The attribute's name in a label, which is the same by whichever method it is reached."""
    return label.rpartition(ASIDE)[2]
