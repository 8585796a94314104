"""A pretrained model's tokenizer and chat template, as `transformers` resolves them."""

import bisect
import copy
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ttml.device.numerics.dtypes import Array
from ttml.pretrained.files import CONFIG, Repository, import_extra, read_json, write_json

TOKENIZER, SETTINGS, GENERATION = "tokenizer.json", "tokenizer_config.json", "generation_config.json"
VOCABULARIES = (TOKENIZER, "vocab.json", "tokenizer.model")
USUAL_FILES = (
    *(TOKENIZER, SETTINGS, GENERATION, "added_tokens.json", "special_tokens_map.json"),
    *("chat_template.jinja", "additional_chat_templates/*.jinja"),
)
FILES = (*USUAL_FILES, *VOCABULARIES[1:], "merges.txt")  # with those that tokenizer.json replaces
ROLES = ("bos_token_id", "eos_token_id", "pad_token_id")
CHARACTERS_AT_ONCE = 1 << 16  # the library takes about a hundred times the size of what it encodes
CONTEXT = 512  # the characters on each side of a cut that may decide its tokens
END_OF_WORD = re.compile(r"\w(?=\W)")
STAND_IN = "\ue000"  # a character for private use, to find where a template puts a message

Message = Mapping[str, Any]
Span = tuple[int, int]


class PretrainedTokenizer:
    """Wraps the tokenizer that `transformers` makes of a folder, and keeps the model's generation settings with it.

    `name` is the model's on the hub, by which `transformers` corrects a few. `as_stored` takes `tokenizer.json` as it
    is, whatever class the files name.
    """

    FILE_NAME = TOKENIZER

    def __init__(self, folder: Path, name: str = "", as_stored: bool = False) -> None:
        if not any((folder / each).is_file() for each in VOCABULARIES):  # transformers would make an empty one
            raise FileNotFoundError(
                f"{folder} has no {TOKENIZER}: write one with a transformers tokenizer's save_pretrained"
            )
        config, self._generation = (
            read_json(folder / each) if (folder / each).is_file() else {} for each in (CONFIG, GENERATION)
        )
        transformers, options = import_extra("transformers"), {}
        try:
            if config.get("model_type") in transformers.CONFIG_MAPPING:
                options["config"] = transformers.AutoConfig.for_model(**copy.deepcopy(config))
                options["config"].name_or_path = name
            kind = transformers.PreTrainedTokenizerFast if as_stored else transformers.AutoTokenizer
            self._tokenizer = kind.from_pretrained(folder, trust_remote_code=False, local_files_only=True, **options)
        except Exception as error:  # the library raises every kind
            raise ValueError(f"what {folder} holds is not a tokenizer that transformers reads: {error!r}") from None
        self.vocab_size: int = max(self._tokenizer.get_vocab().values(), default=-1) + 1
        self._roles = {key: self._generation.get(key, config.get(key)) for key in ROLES}

        probe = self._tokenizer("a", return_special_tokens_mask=True)
        ids, added = probe["input_ids"], probe["special_tokens_mask"]
        begun = next((number for number, is_added in enumerate(added) if not is_added), len(ids))
        self._prefix = ids[:begun]
        self._suffix = [each for each, is_added in zip(ids[begun:], added[begun:], strict=True) if is_added]

    @functools.cached_property
    def end_ids(self) -> list[int]:
        """The tokens with which the model ends a text or its turn."""
        named = self._roles["eos_token_id"]
        ids = [named] if isinstance(named, int) else list(named or [self._tokenizer.eos_token_id])
        return [each for each in dict.fromkeys([*ids, self._end_of_turn]) if each is not None]

    @property
    def roles(self) -> dict[str, Any]:
        """The ids of the begin, end and padding tokens, under the keys of Hugging Face's configs."""
        return self._roles | {"eos_token_id": self.end_ids[0] if len(self.end_ids) == 1 else self.end_ids or None}

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """As `transformers` encodes: with a begin token, if the model has the habit, unless the text has it already."""
        ids: list[int] = self._encoded(text)["input_ids"]
        return self._missing_prefix(ids) + ids + self._suffix if add_special_tokens else ids

    def _encoded(self, text: str, **options: bool) -> Any:
        text.encode()  # refuses, naming it, a stray byte of a command line; the library would raise a bare TypeError
        return self._tokenizer(text, add_special_tokens=False, return_attention_mask=False, verbose=False, **options)

    def _missing_prefix(self, ids: list[int]) -> list[int]:
        return [] if ids[: len(self._prefix)] == self._prefix else list(self._prefix)

    def encode_array(self, text: str) -> Array:
        """`encode` for a whole corpus, in bounded memory."""
        dtype = np.min_scalar_type(self.vocab_size)
        return np.concatenate([np.array(ids, dtype) for ids in self._pieces(text)])

    def _pieces(self, text: str) -> Iterator[list[int]]:
        """Each piece is encoded after the text before it, so that it gets nothing that only a start gets."""
        start, known, earliest = 0, 0, CHARACTERS_AT_ONCE
        while True:
            cut = END_OF_WORD.search(text, earliest)
            stop = cut.end() if cut else len(text)
            lead_in = self.encode(text[max(stop - CONTEXT, 0) : stop], False)
            if cut and self.encode(text[max(stop - CONTEXT, 0) : stop + CONTEXT], False)[: len(lead_in)] != lead_in:
                earliest = stop + CONTEXT  # a token spans the cut
                continue
            ids = self.encode(text[max(start - CONTEXT, 0) : stop], False)[known:]
            yield ids if start else self._missing_prefix(ids) + ids
            if not cut:
                break
            start, known, earliest = stop, len(lead_in), stop + CHARACTERS_AT_ONCE
        yield self._suffix

    def decode(self, ids: Iterable[int], skip_special_tokens: bool = False) -> str:
        ids = [int(each) for each in ids]
        for each in ids:
            if not 0 <= each < self.vocab_size:
                raise IndexError(f"decode: token id {each} is out of range; use 0 to {self.vocab_size - 1}")
        return str(
            self._tokenizer.decode(ids, skip_special_tokens=skip_special_tokens, clean_up_tokenization_spaces=False)
        )

    def apply_chat_template(self, messages: Sequence[Message], add_generation_prompt: bool, tools: Any = None) -> str:
        """A conversation as the model's text. `add_generation_prompt` opens the assistant's next turn."""
        if not self._tokenizer.chat_template:
            raise ValueError(
                "the model has no chat template: use an instruction-tuned one, or plain prompts and completions"
            )
        options = {"add_generation_prompt": add_generation_prompt, "tools": tools, "tokenize": False}
        try:
            return str(self._tokenizer.apply_chat_template(list(messages), **options))
        except Exception as error:  # a template is a program, which transformers runs in Jinja's sandbox
            raise ValueError(f"the model's chat template refuses the conversation: {error}") from None

    @functools.cached_property
    def _end_of_turn(self) -> int | None:
        """The added token that the template puts straight after an answer. A base model's config may not name it."""
        turns = [("user", "a"), ("assistant", STAND_IN), ("user", "a")]
        try:
            text = self.apply_chat_template([{"role": role, "content": content} for role, content in turns], False)
        except ValueError:
            return None
        after = text.partition(STAND_IN)[2].lstrip()
        added = self._tokenizer.get_added_vocab()
        return next((added[token] for token in sorted(added, key=len, reverse=True) if after.startswith(token)), None)

    def encode_chat(
        self, messages: Sequence[Message], answers: Sequence[int], tools: Any = None
    ) -> tuple[list[int], Array]:
        """A conversation's ids, and which of them are the messages numbered in `answers`, each with its end token."""
        text = self.apply_chat_template(messages, False, tools)
        self._check_calls(messages, tools, text)
        spans = [self._span_of(number, messages, tools, text) for number in answers]
        answered = text[: spans[-1][1]]
        if self._end_of_turn is not None and answered.endswith(self.decode([self._end_of_turn])):
            return self._marked(text, spans)
        return self._ended(*self._marked(answered, spans))  # nothing else would stop the model

    def _check_calls(self, messages: Sequence[Message], tools: Any, text: str) -> None:
        """A template that knows no tools writes a call as an empty answer, which the model would learn to give."""
        if not any(each.get("tool_calls") for each in messages):
            return
        without = [{key: value for key, value in each.items() if key != "tool_calls"} for each in messages]
        try:
            other = self.apply_chat_template(without, False, tools)
        except ValueError:
            return  # it demands the calls, so it reads them
        if other == text:
            raise ValueError(
                "the model's chat template leaves tool_calls out: write each call as the message's content, "
                "or use a model that knows tools"
            )

    def _span_of(self, number: int, messages: Sequence[Message], tools: Any, text: str) -> Span:
        """What the model writes as one message of `text`. A template may treat the last turn unlike the others."""
        changed = [*messages[:number], {**messages[number], "content": STAND_IN}, *messages[number + 1 :]]
        other = self.apply_chat_template(changed, False, tools)
        start, stop = _shared(text, other), len(text) - _shared(text[::-1], other[::-1])
        if number and text.startswith(prompt := self.apply_chat_template(messages[:number], True, tools)):
            start = len(prompt)  # what the template puts between this and the content, the model must write
        if self._end_of_turn is not None:
            end = self.decode([self._end_of_turn])
            stop = found + len(end) if (found := text.find(end, max(start, stop))) >= 0 else stop
        return start, stop

    def encode_completion(self, prompt: str, completion: str) -> tuple[list[int], Array]:
        """The ids of the two texts joined and of the end token, and which of them are not the prompt's."""
        text = prompt + completion
        ids, marks = self._marked(text, [(len(prompt), len(text) + 1)])
        prefix = self._missing_prefix(ids)
        return self._ended(prefix + ids, np.pad(marks, (len(prefix), 0)))

    def _marked(self, text: str, spans: Sequence[Span]) -> tuple[list[int], Array]:
        """The ids of `text`, and which of them reach into one of `spans`."""
        encoded = self._encoded(text, return_offsets_mapping=True)
        starts, stops = np.reshape(encoded["offset_mapping"], (-1, 2)).T
        marks = np.zeros(len(starts), bool)
        for start, stop in spans:
            marks |= (stops > start) & (starts < stop)
        return encoded["input_ids"], marks

    def _ended(self, ids: list[int], marks: Array) -> tuple[list[int], Array]:
        if not self.end_ids:
            raise ValueError(f"the tokenizer has no end token: give eos_token_id in its {GENERATION}")
        if ids and ids[-1] in self.end_ids and marks[-1]:
            return ids, marks
        own = self._tokenizer.eos_token_id
        return [*ids, own if own in self.end_ids else self.end_ids[0]], np.append(marks, True)

    def save(self, folder: str | Path) -> None:
        folder = Path(folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        self._tokenizer.save_pretrained(folder)
        write_json(folder / GENERATION, self._generation | self.roles)  # with the ids that only config.json named


def _shared(first: str, second: str) -> int:
    """The length of the start that the two have in common."""
    return bisect.bisect(range(len(first)), False, key=lambda n: first[: n + 1] != second[: n + 1])


def tokenizer_in(repository: Repository) -> PretrainedTokenizer:
    folder = repository.fetch(CONFIG, *USUAL_FILES)
    return PretrainedTokenizer(folder if (folder / TOKENIZER).is_file() else repository.fetch(*FILES), str(repository))


def saved_tokenizer(folder: Path) -> PretrainedTokenizer:
    """A run's. Release 0.1 copied the model's files and read `tokenizer.json` alone, so those are its runs' ids."""
    settings = folder / SETTINGS
    is_resolved = settings.is_file() and "backend" in read_json(settings)  # transformers 5 writes it
    return PretrainedTokenizer(folder, as_stored=not is_resolved)


def load_tokenizer(source: str | Path, revision: str | None = None) -> PretrainedTokenizer:
    """The tokenizer of a Hugging Face model, given by its name or its folder."""
    return tokenizer_in(Repository(source, revision))
