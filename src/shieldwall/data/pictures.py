"""Many encoded pictures as the samples of a dataset."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor

from shieldwall.data.dataset import Dataset
from shieldwall.data.images import ImageFile, as_batch, decode, stretched
from shieldwall.data.shaping import Form
from shieldwall.data.stream import Stream, Unreadable
from shieldwall.errors import InputError
from shieldwall.tensors import ArrayLike

# Smaller pictures spend their time in Python, where threads only get in each other's way.
THREADED_PIXELS = 128 * 128
MAX_THREADS = 8
# The pictures that tell whether a dataset was stretched.
MEASURED = 16

Named = tuple[ImageFile, object]


@dataclass(frozen=True)
class Pictures:
    count: int
    files: Callable[[Iterable[int]], Iterator[Named]]
    """Those rows' files, each with its name for messages."""
    signature: str

    def shape(self, form: Form, surveyed: Iterable[int]) -> tuple[int, ...]:
        return form.picture_shape(self._readable(surveyed))

    def dataset(self, shape: tuple[int, ...], labels: ArrayLike, classes: Sequence[str] | None, form: Form) -> Dataset:
        sizes = ((image.height, image.width) for image in self._readable(range(min(self.count, MEASURED))))
        dataset = Dataset.labeled(self._samples(shape), labels, classes)
        return replace(dataset, stretched=any(size != shape[1:] for size in sizes)).settled(form)

    def _samples(self, shape: tuple[int, ...]) -> Stream:
        large = any(image.width * image.height > THREADED_PIXELS for image in self._readable([0]))

        def fitted(named: Named) -> Image.Image | str:
            try:
                return stretched(decode(*named), shape)
            except InputError as error:
                return str(error)

        def read(rows: Tensor) -> Tensor:
            threads, results = min(torch.get_num_threads(), MAX_THREADS), list[Image.Image | str]()
            with ThreadPoolExecutor(threads) as pool:
                # A few at a time: the encoded pictures may be far larger than the samples.
                for part in rows.split(16 * threads):
                    results += (pool.map if large else map)(fitted, self.files(part.tolist()))
            if problems := [each for each in results if isinstance(each, str)]:
                raise Unreadable(problems)
            return as_batch([each for each in results if not isinstance(each, str)])

        return Stream(read, torch.arange(self.count), shape, torch.uint8, self.signature)

    def _readable(self, rows: Iterable[int]) -> Iterator[Image.Image]:
        for named in self.files(rows):
            # It is named, with the others like it, when the samples are read.
            with suppress(InputError):
                yield decode(*named)
