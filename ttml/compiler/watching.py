"""Watches the Python that runs in a capture, for what a replay would have to check, repeat or leave out."""

import dis
import functools
import gc
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple, Protocol

from ttml.autograd import graph
from ttml.autograd.backward import BackwardPass
from ttml.autograd.context import AutoContext, seeds_from
from ttml.device import settings
from ttml.device.runtime import launch
from ttml.device.runtime.context import current_device
from ttml.device.runtime.trace import Recording
from ttml.device.tensor.buffer import Buffer

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_ENGINES = os.path.join(_PACKAGE, "device", "engines", "")  # which call other libraries, and never the program

LIVE_MODULES = ("ttml.optimizers", "ttml.torch.optim", "ttml.common.schedulers", "ttml.common.muon_optimizer")
LIVE_METHODS = frozenset(("step", "clip_and_step", "zero_grad", "set_lr", "reset_graph"))
_STATELESS = ("ttml.device", "ttml.compiler")  # what they keep between calls is checked apart, or changes no result

_ACTING = {"print", "open", "input", "eval", "exec", "globals", "breakpoint", "id", "__import__"}
_PURE_MODULES = {"builtins", "math", "cmath", "_operator", "_functools", "itertools", "_abc", "_heapq", "_bisect"}
_PURE_OWNERS = {"builtins", "collections", "numpy", "re", "ml_dtypes"}
_OUTSIDE = {"time", "posix", "nt", "_io", "io", "_random", "random", "_socket"}
_READING_FILES = {"fromfile", "tofile", "dump"}
_BY_STRING = frozenset(("getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter", "methodcaller"))


class Unsupported(Exception):
    """The call must run eagerly. The message completes "it runs eagerly because"."""


class Names(NamedTuple):
    """What a piece of code may look up."""

    attributes: frozenset[str]
    globals: frozenset[str]
    imports: frozenset[str]


@functools.lru_cache(settings.PLANS_KEPT)
def names_in(code: CodeType) -> Names:
    def of(*kinds: str) -> frozenset[str]:
        return frozenset(each.argval for each in instructions if each.opname in kinds)

    instructions = list(dis.get_instructions(code))
    constants = [each for value in code.co_consts for each in (value if isinstance(value, tuple) else [value])]
    spelled = {each for each in constants if isinstance(each, str) and each.isidentifier()}
    looked_up = of("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
    attributes = of("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM")
    return Names(attributes | spelled | {code.co_name} | (looked_up & _BY_STRING), looked_up, of("IMPORT_NAME"))


def is_own(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def is_live(kind: type) -> bool:
    """Whether this is an optimizer or a scheduler, whose methods run as Python in each replay."""
    return any(base.__module__.startswith(LIVE_MODULES) for base in kind.__mro__)


def _home(function: Any) -> str:
    """The package of a built-in function, or of the type that a built-in method belongs to."""
    owner = function.__self__
    if owner is None or isinstance(owner, ModuleType):
        return str(function.__module__ or "builtins").partition(".")[0]
    kinds = (*type(owner).__mro__, *(owner.__mro__ if isinstance(owner, type) else ()))
    return next((each for each in kinds if function.__name__ in vars(each)), object).__module__.partition(".")[0]


def is_pure(function: Any) -> bool:
    """Whether a built-in reads and changes nothing but its arguments."""
    home, name = _home(function), function.__name__
    return (home in _PURE_MODULES or home in _PURE_OWNERS) and name not in _ACTING and name not in _READING_FILES


class Seen:
    """The code that a function has been seen to run, and the names in it."""

    def __init__(self) -> None:
        self.code: dict[CodeType, dict[str, Any]] = {}  # with its globals
        self.foreign: set[CodeType] = set()  # what is not ttml's, nor a library's that ttml called
        self.attributes: set[str] = set()
        self.foreign_attributes: set[str] = set()
        self.scopes: dict[tuple[CodeType, int], dict[str, Any]] = {}  # equal code may run with different globals

    def add(self, frame: FrameType, foreign: bool) -> None:
        code = frame.f_code
        if (key := (code, id(frame.f_globals))) not in self.scopes:
            self.scopes[key] = self.code[code] = frame.f_globals
            self.attributes |= names_in(code).attributes
            if foreign:
                self.foreign.add(code)
                self.foreign_attributes |= names_in(code).attributes

    @property
    def handles_errors(self) -> bool:
        """Whether it has a `try` or a `with`, which may stop an op's error."""
        return any(code.co_exceptiontable for code in self.foreign)

    @property
    def uses_strings(self) -> bool:
        """Whether it may read attributes that its code does not name."""
        return not _BY_STRING.isdisjoint(self.foreign_attributes)


class LiveCall(NamedTuple):
    function: Callable[..., Any]
    arguments: dict[str, Any]
    recording: bool

    def __call__(self) -> Any:
        before, graph.thread.recording = graph.thread.recording, self.recording
        try:
            return self.function(**self.arguments)
        finally:
            graph.thread.recording = before


class Listener(Protocol):
    def before_live(self) -> None: ...

    def after_live(self, call: LiveCall, result: Any) -> None: ...


_EXECUTE, _ALLOCATE = launch._execute.__code__, Buffer.__init__.__code__
_MEMORY, _SEED, _BACKWARD = (
    vars(Buffer)["memory"].fget.__code__,
    AutoContext.next_seed.__code__,
    BackwardPass.run.__code__,
)
_IMPORT = "_find_and_load"  # the first import of a module, which may run any code
_REFUSED = {settings._changed.__code__: "it changes the device's settings"}
_REFUSED[vars(type(current_device))["watching"].__wrapped__.__code__] = "it starts a profile"
_REFUSED |= {
    getattr(AutoContext, name).__code__: f"it calls {name}"
    for name in ("set_seed", "get_seed", "get_generator_state", "set_generator_state", "open_device", "close_device")
}
_REFUSED[inspect.unwrap(seeds_from).__code__] = "it draws from a generator of its own, or recomputes"
_REFUSED[AutoContext.add_backward_node.__code__] = "it calls add_backward_node"


def _is_returning(frame: FrameType) -> bool:
    """The profiler is told of a return when an exception leaves a frame, too."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("RETURN", "INSTRUMENTED_RETURN"))


class Watcher:
    """Python's profiling hook, during one capture. It changes nothing that the function does, and notes a `problem`."""

    def __init__(self, seen: Seen, recording: Recording, listener: Listener) -> None:
        self.problem = ""
        self.seeds: list[int] = []  # the slots of those drawn since the list was last emptied
        self.runs_backward = False
        self.foreign_live_code = False
        self.stops = False  # whether to raise before any code runs that is not ttml's
        self._seen, self._recording, self._listener = seen, recording, listener
        self._foreign: set[FrameType] = set()  # the running frames that are
        self._skipped: FrameType | None = None  # a call whose inside is not captured, such as a launch
        self._live: LiveCall | None = None

    def run(self, function: Callable[[], Any]) -> Any:
        collects = gc.isenabled()
        gc.disable()  # or the finalizers of unrelated garbage would seem to be the function's code
        sys.setprofile(self._event)
        try:
            return function()
        finally:
            if sys.getprofile() != self._event:
                self.refuse("a profiler was started")
            else:
                sys.setprofile(None)
            if collects:
                gc.enable()

    def refuse(self, problem: str) -> None:
        self.problem = self.problem or problem

    def _event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._skipped is not None:
            if event == "return" and frame is self._skipped:
                self._leave_skipped(frame, argument)
            elif event == "call" and self._live and self._is_foreign(frame) and not _is_inside_device(frame):
                self.foreign_live_code = True
        elif event == "call":
            self._enter(frame)
        elif event == "return":
            self._foreign.discard(frame)
        elif event == "c_call" and hasattr(argument, "__self__"):
            if frame in self._foreign:
                acts = not is_pure(argument)
            else:
                is_plain = is_own(frame.f_code) and not frame.f_globals["__name__"].startswith(_STATELESS)
                acts = is_plain and (argument is print or _home(argument) in _OUTSIDE)
            if acts:
                self.refuse(f"it calls {argument.__qualname__}")

    def _is_foreign(self, frame: FrameType) -> bool:
        name = frame.f_code.co_filename
        if name.startswith(_PACKAGE):
            return False
        module = str(frame.f_globals.get("__name__", "")).partition(".")[0]
        generated = name == "<string>" and (module == "ttml" or module.startswith("namedtuple_"))
        is_library = generated or module in sys.stdlib_module_names or module in ("numpy", "ml_dtypes")
        return frame.f_back in self._foreign or not is_library

    def _enter(self, frame: FrameType) -> None:
        code = frame.f_code
        is_import = code.co_name == _IMPORT and frame.f_back not in self._foreign
        if code is _EXECUTE or code is _SEED or is_import or code.co_filename.startswith(_ENGINES):
            self._skipped = frame
        elif code is _ALLOCATE:
            self._recording.new_buffers.add(frame.f_locals[code.co_varnames[0]])
            self._skipped = frame
        elif code is _MEMORY:
            if not self._recording.allow_host(frame.f_locals["self"]):
                self.refuse("it reads a tensor's values")
        elif code in _REFUSED:
            self.refuse(_REFUSED[code])
        elif code.co_name in LIVE_METHODS and (live := _live_call(frame)):
            self._listener.before_live()
            self._skipped, self._live = frame, live
            self.foreign_live_code |= not is_own(code)
        else:
            self._note(frame)

    def _note(self, frame: FrameType) -> None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if self._is_foreign(frame):
            if self.stops:
                raise Unsupported(f"its backward pass calls {code.co_qualname}")
            self._foreign.add(frame)
            self._seen.add(frame, foreign=True)
        elif is_own(code) and not self.stops and not module.startswith(_STATELESS):
            self.runs_backward |= code is _BACKWARD
            if module.startswith(LIVE_MODULES):
                self.refuse(f"it calls {code.co_qualname}")
            self._seen.add(frame, foreign=False)

    def _leave_skipped(self, frame: FrameType, result: Any) -> None:
        live, self._skipped, self._live = self._live, None, None
        if not _is_returning(frame):
            self.refuse("it catches an error")
        elif frame.f_code is _SEED:
            self.seeds.append(self._recording.give_number(result))
        elif live:
            self._listener.after_live(live, result)


def _is_inside_device(frame: FrameType) -> bool:
    own = next(each for each, _ in traceback.walk_stack(frame) if is_own(each.f_code))
    return str(own.f_globals["__name__"]).startswith("ttml.device")


def _live_call(frame: FrameType) -> LiveCall | None:
    code = frame.f_code
    if not code.co_argcount or code.co_posonlyargcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_GENERATOR):
        return None
    values = frame.f_locals
    arguments = {name: values[name] for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    kind = type(values[code.co_varnames[0]])
    if not (is_live(kind) or kind is AutoContext) or code.co_flags & inspect.CO_VARKEYWORDS:
        return None
    function = inspect.unwrap(getattr(kind, code.co_name, None))  # type: ignore[arg-type]
    return (
        LiveCall(function, arguments, graph.thread.recording) if getattr(function, "__code__", None) is code else None
    )
