"""Parquet files as Hugging Face publishes image datasets."""

import io
import json
from pathlib import Path

import numpy as np
import torch

from shieldwall.data.dataset import Dataset
from shieldwall.data.images import read_image


def read_parquet_folder(folder: Path, split: str) -> Dataset:
    import pyarrow.parquet as pq

    table = pq.read_table(sorted(folder.glob(f"{split}*.parquet")))
    names = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"]
    images = [read_image(io.BytesIO(each["bytes"])) for each in table["img"].to_pylist()]
    return Dataset.of(torch.stack(images), np.array(table["label"]), names)
