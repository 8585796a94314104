"""Records to fine-tune on: conversations, prompts and completions, or texts."""

import json
import reprlib
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ttml.datasets.text import KEYS_OF_ANSWERS, RECORD_SUFFIXES, json_records, read_lines, text_files
from ttml.device.numerics.dtypes import Array

if TYPE_CHECKING:
    from ttml.pretrained import PretrainedTokenizer

ROLES = ("system", "developer", "user", "assistant", "tool")
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
KINDS = '"messages", "prompt" and "completion", or "text"'


class Example(NamedTuple):
    ids: Array
    learned: Array  # for each id, whether the loss covers predicting it; never the first


@dataclass
class Records:
    """Each record is one example, or for a long text several."""

    examples: list[list[Example]] = field(default_factory=list)
    cut: int = 0  # the records that lost some of their answer to the length limit
    dropped: int = 0  # those that lost all of it, which are not among `examples`
    has_chats: bool = False


def holds_records(path: Path) -> bool:
    """Whether `path` is a file of JSON records, or a folder whose text is all in such files."""
    return all(file.suffix.lower() in RECORD_SUFFIXES for file in text_files(path))


def check_is_prose(path: Path, encoding: str) -> None:
    """Records in a table, or under a name such as Notepad's `chats.jsonl.txt`, would be learned with their syntax."""
    suffix, advice = path.suffix.lower(), None
    if suffix in (".csv", ".tsv"):
        advice = f"is a table: export it as JSON Lines of {KINDS}"
    elif suffix in ("", ".txt") and path.is_file():
        first = next(read_lines(path, encoding), "").lstrip()
        if first.startswith(("{", "[")) and any(f'"{key}":' in first for key in KEYS_OF_ANSWERS):
            advice = "starts with a record: end its name with .json"
    if advice:
        raise ValueError(f"{path} {advice}. To learn it as plain text, set batching=windows")


def read_records(
    path: str | Path, tokenizer: "PretrainedTokenizer", max_length: int = 1024, encoding: str = "utf-8"
) -> Records:
    """Encode a file's records, or a folder's, into examples of at most `max_length` inputs."""
    path, records = Path(path).expanduser(), Records()
    for where, record in (each for file in text_files(path) for each in json_records(file, encoding)):
        try:
            kind, ids, learned = _encoded(record, tokenizer)
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        whole = Example(np.array(ids, np.int32), learned & (np.arange(len(ids)) > 0))
        if not whole.learned.any():
            continue  # an empty text
        examples = list(_pieces(whole, max_length, len(ids) if kind == "text" else 1))
        records.has_chats |= kind == "chat"
        if examples:
            records.examples.append(examples)
            records.cut += bool(kind != "text" and whole.learned[max_length + 1 :].any())
        else:
            records.dropped += 1
    if records.dropped and not records.examples:
        raise ValueError(f"no answer in {path} starts within {max_length} tokens: raise max_sequence_length")
    if not records.examples:
        raise ValueError(f"{path} holds no records")
    return records


def _pieces(whole: Example, length: int, before: int) -> Iterator[Example]:
    """The runs of `length` inputs, and the token after them, that start before position `before`."""
    for start in range(0, before, length):
        ids, learned = (each[start : start + length + 1].copy() for each in whole)
        learned[0] = False
        if learned.any():
            yield Example(ids, learned)


def _encoded(record: Any, tokenizer: "PretrainedTokenizer") -> tuple[str, list[int], Array]:
    fields = {key: value for key, value in record.items() if value is not None} if isinstance(record, dict) else {}
    prompt, completion = fields.get("prompt"), fields.get("completion")
    if key := next((key for key in ("messages", "conversations") if key in fields), None):
        return "chat", *_conversation([], _messages(fields[key], key), fields, tokenizer)
    if isinstance(prompt, list) and completion is not None:
        turns = _messages(prompt, "prompt"), _messages(completion, "completion")
        return "chat", *_conversation(*turns, fields, tokenizer)
    if prompt is not None and completion is not None:
        return "completion", *tokenizer.encode_completion(_text(prompt, "prompt"), _text(completion, "completion"))
    if "text" in fields:
        return "text", *tokenizer.encode_completion("", _text(fields["text"], "text"))
    raise ValueError(f"a record needs {KINDS}, but this is {reprlib.repr(record)}")


def _conversation(
    given: list[dict[str, Any]], rest: list[dict[str, Any]], fields: dict[str, Any], tokenizer: "PretrainedTokenizer"
) -> tuple[list[int], Array]:
    """The assistant's messages in `rest` are the answers, except any that OpenAI's `weight` of 0 leaves out."""
    if fields.get("system") and all(each["role"] != "system" for each in given + rest):
        given = [_message({"role": "system", "content": fields["system"]}, '"system"'), *given]
    answers = [n for n, each in enumerate(rest, len(given)) if each["role"] == "assistant" and each.get("weight") != 0]
    if not answers:
        raise ValueError('no message has the role "assistant", so there is nothing to learn')
    return tokenizer.encode_chat(given + rest, answers, _parsed(fields.get("tools") or None, '"tools"'))


def _parsed(value: Any, name: str) -> Any:
    """OpenAI's files, and tables, keep nested JSON in a string, which a template would quote again."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (json.JSONDecodeError, RecursionError):
        raise ValueError(f"{name} must be JSON, not {reprlib.repr(value)}") from None


def _messages(messages: Any, name: str) -> list[dict[str, Any]]:
    if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
        raise ValueError(f'"{name}" must be a list of {{"role": ..., "content": ...}}, not {reprlib.repr(messages)}')
    return [_message(each, f"message {number}") for number, each in enumerate(messages, 1)]


def _message(message: dict[str, Any], name: str) -> dict[str, Any]:
    """A template would take `Assistant` for some other speaker, and write a list of parts as Python prints it."""
    present = {key: value for key, value in message.items() if value is not None}  # a table's export fills in nulls
    role = str(present.get("role", present.get("from"))).strip().lower()
    role, content = SHAREGPT_ROLES.get(role, role), present.get("content", present.get("value"))
    if role not in ROLES:
        raise ValueError(f'{name} needs a "role" that is one of {", ".join(ROLES)}, but is {reprlib.repr(message)}')
    if isinstance(content, list) and _are_text_parts(content):
        content = "".join(part["text"] for part in content)
    elif content is None and message.get("tool_calls"):
        content = ""
    calls = present.pop("tool_calls", None)  # some templates take even an empty list for a call
    if calls:
        present["tool_calls"] = [_call(each, name) for each in (calls if isinstance(calls, list) else [calls])]
    return present | {"role": role, "content": _text(content, f"the content of {name}")}


def _call(call: Any, name: str) -> dict[str, Any]:
    if not isinstance(call, dict):
        raise ValueError(f'the "tool_calls" of {name} must be a list of objects, not of {reprlib.repr(call)}')
    if "function" in call:
        return call | {"function": _call(call["function"], name)}
    return call | {"arguments": _parsed(call.get("arguments") or {}, f'the "arguments" in {name}')}


def _are_text_parts(parts: Sequence[Any]) -> bool:
    return all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts)


def _text(value: Any, name: str) -> str:
    """As in a corpus, accents are composed and lines end in a line feed."""
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a string, not {reprlib.repr(value)}")
    return unicodedata.normalize("NFC", value.replace("\r\n", "\n"))
