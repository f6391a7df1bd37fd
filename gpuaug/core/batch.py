"""What a Dataset yields."""

from typing import Any


class Batch(dict[str, Any]):
    """A dict whose fields also read as attributes, so training frameworks can move it."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The batch has no field {name!r}. It has: {', '.join(self)}.")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]
