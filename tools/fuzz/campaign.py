"""One reader's samples, and the damaged input that each seed makes of them."""

import re
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path
from random import Random

from fuzz.mutate import mutate_bytes, mutate_message, mutate_text, submessages
from fuzz.readers import READERS
from ir_convert import ModelError, ModelWarning

_TEXT_SUFFIXES = (".cfg", ".data", ".json", ".names", ".prototxt", ".txt")
_LISTS = (".data", ".txt")
_PATH_TO_ELSEWHERE = re.compile(rb"\.\.|(?<![\w.])[/\\]")
"""A dataset may name any folder, so the fuzzer must not make such names up."""


class Campaign:
    def __init__(self, name: str) -> None:
        self.reader = READERS[name]
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore", ModelWarning)
            self.samples = list(self.reader.samples(Path(folder)))

    def write(self, seed: int, folder: Path) -> list[Path]:
        """Write the damaged files, and return the reader's arguments."""
        random = Random(seed)
        sample, donor = random.choices(self.samples, k=2)
        files, target = dict(sample.files), random.choice(sample.targets)
        files[target] = self._damaged(target, files[target], donor.files[target], random)
        if Path(target).suffix in _LISTS:
            files[target] = _PATH_TO_ELSEWHERE.sub(b"_", files[target])
        for name, data in files.items():
            (folder / name).write_bytes(data)
        return [folder / name for name in sample.arguments]

    def accepts(self, seed: int) -> bool:
        """Whether the reader gave a model. Any exception but ModelError escapes."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch, "input")  # a dataset's paths may also start one folder up
            folder.mkdir()
            paths = self.write(seed, folder)
            with chdir(folder), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    self.reader.read(*paths)
                except ModelError:
                    return False
        return True

    def _damaged(self, name: str, data: bytes, donor: bytes, random: Random) -> bytes:
        suffix, rounds = Path(name).suffix, range(random.choice([1, 1, 2, 3]))
        if suffix in self.reader.messages and random.random() < 0.85:
            root, other = map(self.reader.messages[suffix]().FromString, (data, donor))
            values = (x for m in submessages(root) + submessages(other) for _, x in m.ListFields())
            words = ["", *(value for value in values if isinstance(value, str))]
            for _ in rounds:
                mutate_message(root, random, words)
            return root.SerializePartialToString(deterministic=True)
        for _ in rounds:
            is_text = suffix in _TEXT_SUFFIXES and random.random() < 0.9
            data = mutate_text(data, random, donor) if is_text else mutate_bytes(data, random)
        return data
