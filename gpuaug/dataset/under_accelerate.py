"""Tells Accelerate which batch ends a pass, so that `accumulate` steps the optimizer there."""

import sys
import weakref
from typing import Any


class Pass:
    """What Accelerate keeps of a prepared DataLoader while that is iterated."""

    end_of_dataloader = False
    # `gather_for_metrics` would cut the gathered rows to so many, but fillers are not at their end.
    remainder = 0

    def __init__(self, gradient_state: Any, iterator: object) -> None:
        """It lasts until `end` is called, or the iterator is gone."""
        gradient_state._add_dataloader(self)
        self.end = weakref.finalize(iterator, gradient_state._remove_dataloader, self)
        self.end.atexit = False


def join(iterator: object) -> Pass | None:
    """None unless the program has made an Accelerator."""
    module = sys.modules.get("accelerate.state")
    if module is None or not module.GradientState._shared_state:
        return None
    return Pass(module.GradientState(), iterator)
