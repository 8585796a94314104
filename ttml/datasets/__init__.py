"""Reading data, and cutting it into batches."""

from ttml.datasets.dataloader import Batch, TTMLDataloader
from ttml.datasets.hf_dataloader import InMemoryDataloader, causal_lm_collate_fn, sft_collate_fn
from ttml.datasets.idx import ImageLoader, load_images
from ttml.datasets.packing import RecordLoader
from ttml.datasets.records import read_records
from ttml.datasets.text import FixedWindows, RandomWindows, read_text, read_token_ids

__all__ = [
    "Batch",
    "FixedWindows",
    "ImageLoader",
    "InMemoryDataloader",
    "RandomWindows",
    "RecordLoader",
    "TTMLDataloader",
    "causal_lm_collate_fn",
    "load_images",
    "read_records",
    "read_text",
    "read_token_ids",
    "sft_collate_fn",
]
