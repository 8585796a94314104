"""`ttml generate`: continue a prompt or hold a conversation, with the model of a run, or with a pretrained one."""

import argparse
import contextlib
import io
import sys
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from ttml.cli.options import add_revision
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32
from ttml.generation import TEMPERATURE, TOKENS, generate
from ttml.pretrained import load_pretrained
from ttml.trainers.app.run_folder import is_run, open_run

DTYPES = {"bfloat16": BFLOAT16, "float32": FLOAT32}


def _composed(text: str) -> str:
    """With its accents as the training data had them."""
    return unicodedata.normalize("NFC", text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="DIR_OR_MODEL", help="a run's folder, or a Hugging Face model's name or folder")
    add("--prompt", type=_composed, metavar="TEXT", help="the text to continue, or with --chat to answer")
    add("--chat", action="store_true", help="use the model's chat template; without --prompt, hold a conversation")
    add("--system", type=_composed, metavar="TEXT", help="the conversation's system prompt; implies --chat")
    add("--tokens", type=int, default=TOKENS, metavar="N", help="the most tokens to add (%(default)s)")
    add("--temperature", type=float, default=TEMPERATURE, metavar="T", help="0 takes the likeliest token (%(default)s)")
    add("--top-k", type=int, metavar="K", help="draw only among the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw only among the fewest tokens whose probabilities reach P")
    add("--seed", type=int, metavar="N", help="makes the text repeatable")
    add("--dtype", choices=DTYPES, help="of the weights (a run's or an export's own; otherwise bfloat16)")
    add_revision(parser)


def run(args: argparse.Namespace) -> None:
    is_chat = args.chat or args.system is not None
    if args.prompt is None and not is_chat:
        raise ValueError("give --prompt with the text to continue, or --chat for a conversation")
    dtype = DTYPES.get(args.dtype)
    if is_run(args.model) and not args.revision:
        model, tokenizer = open_run(args.model)
        model = model.to(dtype) if dtype else model
    else:
        model, tokenizer = load_pretrained(args.model, dtype, args.revision)
    options = {name: getattr(args, name) for name in ("tokens", "temperature", "top_k", "top_p", "seed")}

    def continued(prompt: Any) -> Iterator[str]:
        return generate(model, tokenizer, prompt, **options)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model may write what the terminal's encoding lacks
    messages = [] if args.system is None else [{"role": "system", "content": args.system}]
    if not is_chat:
        _show(continued(args.prompt), args.prompt)
    elif args.prompt is not None:
        _show(continued([*messages, {"role": "user", "content": args.prompt}]))
    else:
        _converse(continued, messages)


def _show(pieces: Iterator[str], before: str = "") -> str:
    print(before, end="", flush=True)
    text = ""
    for piece in pieces:
        print(piece, end="", flush=True)
        text += piece
    print(flush=True)
    return text


def _converse(answer: Callable[[Any], Iterator[str]], messages: list[dict[str, str]]) -> None:
    """Each line of the input is a turn. On a terminal, Ctrl-C takes back the turn that is being answered."""
    answer([*messages, {"role": "user", "content": "?"}])  # refuses a model or an option before anything is typed
    on_terminal = sys.stdin.isatty()
    if on_terminal:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (gives `input` editing and a history)
        print("Type a message. Ctrl-C stops an answer, and Ctrl-D ends the conversation.", file=sys.stderr)
    while True:
        try:
            line = input("> " * on_terminal).removeprefix("\ufeff").strip()
        except EOFError:
            print(end="\n" * on_terminal)
            return
        if not line:
            continue
        asked = [*messages, {"role": "user", "content": _composed(line)}]
        try:
            messages = [*asked, {"role": "assistant", "content": _show(answer(asked))}]
        except KeyboardInterrupt:
            if not on_terminal:
                raise
            print()
