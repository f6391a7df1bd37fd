"""Decides whether a sample may lack its label under `label="auto"`: only if all do."""

import threading
from collections.abc import Callable, Collection, Iterable
from typing import Any

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import Record, kind
from gpuaug.samples.missed_labels import MissedLabels

_PROBLEM = "has no label, though other samples have one"
REMEDIES = 'Give it one, pass label="optional" to give such samples -100, pass label=None'


class AutoLabel:
    """The source says whether it has labels, so the answer does not depend on what was read first.

    It is asked at the first sample without a label, so labelled data never pays for that.
    """

    def __init__(
        self, member_names: Callable[[], Iterable[str]], taken: Collection[str] | None
    ) -> None:
        """`taken` are the members that are fields or targets. It is None if all are delivered."""
        self._member_names = member_names
        self._taken = taken
        self._missed = None if taken is None else MissedLabels(taken)
        self._lock = threading.Lock()
        self._source_has_labels: bool | None = None  # Until it has been asked.
        self._has_seen_label = False
        self._unlabelled: tuple[str, str] | None = None  # The first sample that was let pass.

    def __reduce__(self) -> tuple[Any, ...]:
        return AutoLabel, (self._member_names, self._taken)

    @property
    def found_none(self) -> bool:
        """Whether samples without a label are being let pass."""
        return self._unlabelled is not None

    def check_unlabelled(self, record: Record) -> None:
        """Raises the sample's Fault if the source has labels."""
        if self._ask_source():
            raise Fault(_PROBLEM, REMEDIES)
        if self._missed:
            self._missed.look_at(record)
        self._unlabelled = self._unlabelled or (record.shard, record.key)
        self._refuse_both()

    def note_labelled(self) -> None:
        self._has_seen_label = True
        self._refuse_both()

    def look_up(self, record: Callable[[int], Record]) -> None:
        """Of a run without labels that was read in bulk. `record` takes a place in it."""
        if self._missed and self.found_none:
            self._missed.look_up(record)

    def _ask_source(self) -> bool:
        if self._source_has_labels is None:
            with self._lock:
                if self._source_has_labels is None:
                    self._source_has_labels = "cls" in map(kind, self._member_names())
        return self._source_has_labels

    def _refuse_both(self) -> None:
        """Refuse labels that the source did not know of, such as a cooker's.

        This is never skipped, since samples without a label may have been delivered already.
        """
        if self._has_seen_label and self._unlabelled:
            advice = f'{REMEDIES}. To skip them, pass label="cls" and on_error="skip"'
            raise Fault(_PROBLEM, advice, skippable=False).at(*self._unlabelled)
