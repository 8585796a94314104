"""An optimizer's state, under both of the ways in which versions of tt-train name its options."""

import re
from collections.abc import Mapping
from typing import Any, Self

FLAT_KEY = re.compile(r"param_groups\.(\d+)\.(\w+)")


class OptimizerState(dict[str, Any]):
    """Group 0's options are at the top, and the other groups' in the list `param_groups`.

    A key such as `param_groups.1.lr` or `param_groups.0.initial_lr` reads and writes the same entries.
    """

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> Self:
        """A copy, in which any flat keys that `state` holds as entries of their own have been applied."""
        flat = [key for key in state if FLAT_KEY.fullmatch(key)]
        own = cls({key: value for key, value in state.items() if key not in flat})
        for key in flat:
            own[key] = state[key]
        return own

    def _groups(self) -> list[dict[str, Any]]:
        return [self, *super().get("param_groups", ())]

    def _initial_lrs(self) -> list[float]:
        return list(super().get("initial_lrs") or [group["lr"] for group in self._groups()])

    def _place(self, key: object) -> tuple[int, str] | None:
        if not (match := FLAT_KEY.fullmatch(str(key))) or (number := int(match[1])) >= len(self._groups()):
            return None
        return (number, match[2]) if match[2] == "initial_lr" or match[2] in self._groups()[number] else None

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or self._place(key) is not None

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)

    def __missing__(self, key: str) -> Any:
        if (place := self._place(key)) is None:
            raise KeyError(key)
        number, option = place
        return self._initial_lrs()[number] if option == "initial_lr" else self._groups()[number][option]

    def __setitem__(self, key: str, value: Any) -> None:
        if (place := self._place(key)) is None:
            super().__setitem__(key, value)
        elif place[1] == "initial_lr":
            self["initial_lrs"] = [value if n == place[0] else each for n, each in enumerate(self._initial_lrs())]
        elif place[0] == 0:
            self[place[1]] = value
        else:  # in a new list, as copies of this state share the old one
            groups = [dict(group) for group in self["param_groups"]]
            groups[place[0] - 1][place[1]] = value
            self["param_groups"] = groups
