"""Finds what a script does here that tt-train would refuse, or get wrong. ttml is patched only while it is watched."""

import builtins
import functools
import inspect
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple
from unittest import mock

from ttml.autograd import Tensor
from ttml.device import DataType, Shape, scopes
from ttml.device.card.program import Program
from ttml.device.runtime.context import current_device
from ttml.modules import AbstractModuleBase
from ttml.runner import limits, traps
from ttml.runner.names import resolve, supported

SYMBOLS = {"truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@", "add": "+", "sub": "-", "mul": "*"}
OPERATORS = {f"__{name}__": f"`{symbol}`" for name, symbol in SYMBOLS.items()}
OPERATORS |= {f"__r{name}__": f"`{symbol}` with the Tensor on the right" for name, symbol in SYMBOLS.items()}
OPERATORS |= {f"__i{name}__": f"`{symbol}=`" for name, symbol in SYMBOLS.items()}
OPERATORS |= {"__neg__": "negation", "__getitem__": "indexing", "__setitem__": "assignment to elements"}
ON_EVERY_OBJECT = {*dir(object), "__copy__", "__deepcopy__"} - {"__lt__", "__le__", "__gt__", "__ge__"}
BY_PLAIN_OPERATOR = {"__iadd__": "__add__", "__isub__": "__sub__", "__imul__": "__mul__"}
METHODS_THERE = ("shape", "dtype")
MODULE_CALL = AbstractModuleBase.__call__.__code__


class Finding(NamedTuple):
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


@contextmanager
def strict() -> Iterator[list[Finding]]:
    """List, once for each line, the calls inside a `with` block that work here and would not on tt-train."""
    with ExitStack() as patches:
        watcher = _Watcher(patches)
        watcher.install()
        try:
            yield watcher.findings
        finally:
            watcher.active = False


def _kind(finding: Finding) -> Finding:
    """What findings share that differ only in their sizes, as those of a decoding loop do."""
    return finding._replace(message=re.sub(r"(?<![\w.])\d+", "", finding.message))


def _is_script(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package != "ttml" and (package == "__main__" or package not in sys.stdlib_module_names)


class _Watcher:
    def __init__(self, patches: ExitStack) -> None:
        self.findings: list[Finding] = []
        self.active = True
        self._seen: set[Finding] = set()
        self._patches = patches
        self._limits: set[str] = set()  # of the card's programs, that have been reported
        self._uncalled: dict[int, tuple[Any, Finding | None]] = {}  # by thread: the last `x.shape` or `x.dtype`
        self._homes = {home: resolve(home) for home in supported()}
        self._modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "ttml"]

    def report(self, frame: FrameType | None, message: str) -> Finding | None:
        """Blame the script's innermost line at or above `frame`, and give the finding if it is new."""
        while frame and not _is_script(frame):
            frame = frame.f_back
        finding = frame and Finding(frame.f_code.co_filename, frame.f_lineno, message)
        if finding and self.active and _kind(finding) not in self._seen:
            self._seen.add(_kind(finding))
            self.findings.append(finding)
            return finding
        return None

    def install(self) -> None:
        classes = {home: found for home, found in self._homes.items() if isinstance(found, type)}
        named = [
            getattr(self._homes[home], name) for home in supported().keys() - classes for name in supported()[home]
        ]
        derived = [each for each in named if isinstance(each, type) and issubclass(each, tuple(classes.values()))]
        for owner in {base for found in derived + list(classes.values()) for base in found.__mro__}:
            if owner.__module__.startswith("ttml."):
                self._watch_class(owner, classes)
        watched: set[int] = set()
        for home, members in supported().items():
            for name, signature in members.items() if home not in classes else ():
                found = getattr(self._homes[home], name)
                if signature is not None and id(found) not in watched:
                    watched |= {id(found), id(self._watch_callable(f"{home}.{name}", found, signature))}
        for owner, name, check in traps.checks():
            self._patch(owner, name, self._trapped(getattr(owner, name), check))
        self._watch_modules()
        for kind in Shape, DataType:
            self._patch(kind, "__call__", self._retracting(vars(kind)["__call__"]))
        self._patches.enter_context(current_device.watching(self._check_program))

    def _check_program(self, program: Program, *_: Any) -> None:
        """A limit that the forward pass has met is not reported again for the backward pass."""
        for limit in program.limits:
            if not (scopes.thread.current.is_backward and limit in self._limits):
                self._limits.add(limit)
                self.report(sys._getframe(), f"on the card, {limit}")

    def _trapped(self, function: Callable[..., Any], check: traps.Check) -> Callable[..., Any]:
        def trapped(*arguments: Any, **keywords: Any) -> Any:
            result = function(*arguments, **keywords)
            if complaint := check(result, *arguments, *keywords.values()):
                self.report(sys._getframe(1), complaint)
            return result

        return trapped

    def _patch(self, owner: Any, name: str, replacement: Any) -> None:
        self._patches.enter_context(mock.patch.object(owner, name, replacement))

    def _watch_modules(self) -> None:
        """Report imports of, and names in, whatever the list lacks."""
        paths = {f"{home}.{name}" for home, members in supported().items() for name in members}
        paths |= {path.rsplit(".", cut)[0] for path in paths for cut in range(path.count(".") + 1)}
        spelling = {id(found): home for home, found in self._homes.items()}
        real_import, report = builtins.__import__, self.report
        looked_up: set[str] = set()  # modules that C code has imported, as pickle does, to find one name in each

        class Watched(ModuleType):
            def __getattribute__(self, name: str) -> Any:
                found = super().__getattribute__(name)
                if not name.startswith("_") and _is_script(caller := sys._getframe(1)):
                    path = f"{spelling.get(id(self), self.__name__)}.{name}"
                    if self.__name__ in looked_up:
                        looked_up.remove(self.__name__)
                    elif path not in paths and path.rpartition(".")[0] in paths:
                        report(caller, f"{path} is not in tt-train")
                return found

        def watched_import(name: str, *arguments: Any, **keywords: Any) -> ModuleType:
            module = real_import(name, *arguments, **keywords)
            if name.startswith("ttml") and _is_script(caller := sys._getframe(1)):
                if arguments[2:3] == ([],):  # an import statement's `fromlist` is never a list
                    looked_up.add(name)
                elif name.startswith("ttml.") and name not in paths:
                    report(caller, f"{name} is not in tt-train")
            return module

        for probe in hasattr, getattr:  # asking whether a name exists is portable, so the frame that asks is ours
            self._patch(builtins, probe.__name__, functools.wraps(probe)(lambda *given, ask=probe: ask(*given)))
        self._patch(builtins, "__import__", watched_import)
        for module in self._modules:
            self._patches.callback(setattr, module, "__class__", type(module))
            module.__class__ = Watched

    def _watch_callable(self, path: str, found: Any, signature: inspect.Signature) -> Any:
        if isinstance(found, type):
            constructor = found.__init__  # type: ignore[misc]
            self._patch(found, "__init__", self._checked(path, constructor, signature, skipped=1))
            return found
        checked = self._checked(path, found, signature)
        for module in self._modules:
            for name in [name for name, value in vars(module).items() if value is found]:
                self._patch(module, name, checked)
        return checked

    def _watch_class(self, owner: type, classes: dict[str, type]) -> None:
        """A member counts as listed if it is under the class that defines it, or under a parent or child of that."""
        related = [home for home, found in classes.items() if issubclass(found, owner) or issubclass(owner, found)]
        home = next((home for home in related if classes[home] is owner), related[0])
        listed = {name: signature for each in [*related, home] for name, signature in supported()[each].items()}
        for name in list(vars(owner)):
            getattr(owner, name)  # Tensor's methods find their ops on first use
        is_tensor = home.endswith(".Tensor")
        for name, member in list(vars(owner).items()):
            special = is_tensor and name.endswith("__") and name not in ON_EVERY_OBJECT
            if name.startswith("_") and not special:
                continue
            known = BY_PLAIN_OPERATOR.get(name, name)
            label = (
                OPERATORS.get(name)
                or f"{home if home.startswith('ttnn') else (classes[home] if is_tensor else owner).__name__}.{name}"
            )
            complaint = None if known in listed else f"{label} is not in tt-train"
            checked = functools.partial(self._checked, f"{home}.{known}", complaint=complaint)
            if isinstance(member, property) and member.fget:
                getter = self._method_there(member.fget) if owner is Tensor and name in METHODS_THERE else None
                setter = member.fset and checked(member.fset, None)
                self._patch(owner, name, property(getter or checked(member.fget, None), setter))
            elif isinstance(member, staticmethod | classmethod):
                skipped = int(isinstance(member, classmethod))
                self._patch(owner, name, type(member)(checked(member.__func__, listed.get(known), skipped)))
            elif isinstance(member, FunctionType):
                self._patch(owner, name, checked(member, listed.get(known)))

    def _method_there(self, getter: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Report `x.shape` or `x.dtype`. If the value is then called, `_retracting` takes the finding back."""
        message = f"Tensor.{getter.__name__} is a method in tt-train: write {getter.__name__}()"

        def watched(tensor: Tensor) -> Any:
            value, caller = getter(tensor), sys._getframe(1)
            self._uncalled[threading.get_ident()] = value, self.report(caller, message) if _is_script(caller) else None
            return value

        return watched

    def _retracting(self, call: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def called(value: Any) -> Any:
            last, finding = self._uncalled.pop(threading.get_ident(), (None, None))
            if finding and last is value:
                self._seen.remove(_kind(finding))
                self.findings.remove(finding)
            return call(value)

        return called

    def _checked(
        self,
        path: str,
        function: Callable[..., Any],
        signature: inspect.Signature | None,
        skipped: int = 0,
        complaint: str | None = None,
    ) -> Callable[..., Any]:
        """`function`, with each call that succeeds held to `signature`, which lacks the first `skipped` arguments."""
        name = OPERATORS.get(path.rpartition(".")[2]) or path
        own_signature = functools.cache(lambda: inspect.signature(function))

        @functools.wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            result = function(*arguments, **keywords)
            caller = sys._getframe(1)
            if caller.f_code is MODULE_CALL:  # `model(x)` is the script's own call of `forward`
                caller = sys._getframe(2)
            direct = _is_script(caller)
            if direct and complaint:
                self.report(caller, complaint)
            elif direct and signature is not None:
                try:
                    signature.bind(*arguments[skipped:], **keywords)
                except TypeError as error:
                    self.report(caller, f"{name} in tt-train: {error}")
            if limits.has_rules(path):
                bound = own_signature().bind(*arguments, **keywords)
                bound.apply_defaults()
                if problem := limits.problem(path, bound.arguments, bound.args[skipped:], direct):
                    self.report(caller, f"{name}: {problem}")
            return result

        return checked
