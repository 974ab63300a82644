"""Well-known datasets by name, downloaded once."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shieldwall.data.stream import cache_folder
from shieldwall.errors import InputError
from shieldwall.progress import note
from shieldwall.registry import Registry

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    url: str
    """The folder that holds the files."""
    files: Mapping[str, str | int]
    """Each file's SHA-256; or its length, where no checksum is published."""


DOWNLOADS: Registry[Download] = Registry("dataset")
DOWNLOADS.add(
    "mnist",
    Download(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
)
DOWNLOADS.add(
    "fashion-mnist",
    Download(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
    ),
)
DOWNLOADS.add(
    "cifar10",
    Download(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
)
DOWNLOADS.add(
    "cifar100",
    Download(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-100-binary.tar.gz": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"},
    ),
)
DOWNLOADS.add(
    "google-play",
    Download(
        "https://raw.githubusercontent.com/jinyuan-jia/AttriGuard/903e3847845be2565b086704a3d9bbe3279b21a9/data/",
        {"train_user.txt": 2_793_250, "train_label.txt": 35_048, "test_user.txt": 305_580, "test_label.txt": 3_899},
    ),
)


def fetch(name: str, progress: bool = True) -> Path:
    """The folder with a named dataset's files, which are downloaded if they are not there yet."""
    import pooch  # Slow to import.

    download, folder = DOWNLOADS[name], cache_folder() / name
    pooch.get_logger().setLevel(logging.WARNING)
    for file, expected in download.files.items():
        path, url = folder / file, download.url + file
        if path.is_file():
            if not _intact(path, expected):
                raise InputError(f"{path} differs from the published file. Delete it, or name its folder as the data.")
            continue

        def checked(url: str, temporary: str, _: object, expected: str | int = expected) -> None:
            pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, chunk_size=2**16)(url, temporary, None)
            if not _intact(Path(temporary), expected):
                raise OSError("it is not the published file")

        note(f"Downloading {url} to {folder}.", progress)
        try:
            pooch.retrieve(url, None, file, folder, downloader=checked)
        except OSError as error:
            cause = "no connection" if "Connect" in type(error).__name__ else error
            missing = [download.url + each for each in download.files if not (folder / each).is_file()]
            raise InputError(
                "\n".join([f"Cannot download {file}: {cause}. Put these files in {folder}:", *missing])
            ) from None
    return folder


def _intact(path: Path, expected: str | int) -> bool:
    if isinstance(expected, int):
        return path.stat().st_size == expected
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == expected
