"""Downloads the public benchmarks from pinned commits."""

import hashlib
from pathlib import Path
from urllib.request import urlopen

from entro_graph.decoding.disk_cache import get_cache_path, write_atomically
from entro_graph.errors import InputError

_GSM8K_URL = "https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c"
_MIRROR_URL = (
    "https://raw.githubusercontent.com/kojima-takeshi188/zero_shot_cot/5ef330fcdeec0cd26aee27943504f91f8ec1c33c"
)
_TIMEOUT_SECONDS = 60

# Each file's URL and SHA-256.
NAMED_DATASETS = {
    "gsm8k": (
        f"{_GSM8K_URL}/grade_school_math/data/test.jsonl",
        "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
    ),
    "svamp": (
        f"{_MIRROR_URL}/dataset/SVAMP/SVAMP.json",
        "5be77703a6d891ae476d7c082787ad361392aa02453b132516cdd5f4e7934e3e",
    ),
    "strategyqa": (
        f"{_MIRROR_URL}/dataset/StrategyQA/task.json",
        "60af9081fed20102fd8bb1e02dc7d9f12238efcba33e4c1a56b4d61cb6409803",
    ),
    "csqa": (
        f"{_MIRROR_URL}/dataset/CommonsenseQA/dev_rand_split.jsonl",
        "3210497fdaae614ac085d9eb873dd7f4d49b6f965a93adadc803e1229fd8a02a",
    ),
}


def download_dataset(name: str) -> tuple[bytes, str]:
    """Return the file's content and suffix, downloading it only the first time."""
    url, expected_digest = NAMED_DATASETS[name]
    path = get_cache_path(name, expected_digest)
    if path.exists():
        return path.read_bytes(), Path(url).suffix
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content: bytes = response.read()
    except OSError as error:
        raise InputError(f"Cannot download {url}: {error}. Download it yourself, and pass its path.") from error
    if (digest := hashlib.sha256(content).hexdigest()) != expected_digest:
        raise InputError(f"{url} has the SHA-256 {digest}, not {expected_digest}. Retry, or pass a file's path.")
    write_atomically(path, lambda temporary_path: temporary_path.write_bytes(content))
    return content, Path(url).suffix
