"""`ttml generate`: continue a prompt with the model of a run, or with a pretrained one."""

import argparse
import io
import sys

from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32
from ttml.generation import TEMPERATURE, TOKENS, generate
from ttml.pretrained import load_pretrained
from ttml.pretrained.export import default_dtype
from ttml.trainers.app.run_folder import is_run, open_run

DTYPES = {"bfloat16": BFLOAT16, "float32": FLOAT32}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="DIR_OR_MODEL", help="a run's folder, or a Hugging Face model's name or folder")
    add("--prompt", required=True, metavar="TEXT", help="the text to continue")
    add("--tokens", type=int, default=TOKENS, metavar="N", help="the most tokens to add (%(default)s)")
    add("--temperature", type=float, default=TEMPERATURE, metavar="T", help="0 takes the likeliest token (%(default)s)")
    add("--top-k", type=int, metavar="K", help="draw only among the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw only among the fewest tokens whose probabilities reach P")
    add("--seed", type=int, metavar="N", help="makes the text repeatable")
    add("--dtype", choices=DTYPES, help="of the weights (a run's or an export's own; otherwise bfloat16)")


def run(args: argparse.Namespace) -> None:
    dtype = DTYPES[args.dtype] if args.dtype else default_dtype(args.model)
    model, tokenizer = open_run(args.model) if is_run(args.model) else load_pretrained(args.model, dtype)
    if args.dtype:
        model.to(dtype)
    pieces = generate(
        model, tokenizer, args.prompt, args.tokens, args.temperature, top_k=args.top_k, top_p=args.top_p, seed=args.seed
    )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model may write what the terminal's encoding lacks
    print(args.prompt, end="", flush=True)
    for piece in pieces:
        print(piece, end="", flush=True)
    print()
