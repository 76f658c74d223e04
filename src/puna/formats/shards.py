"""The names of the files of a split model."""

import re
from dataclasses import dataclass

_NAME = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.gguf)?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class ShardName:
    """`model-00002-of-00003.gguf` is number 2 of a count of 3."""

    stem: str
    number: int
    count: int
    suffix: str

    @classmethod
    def parse(cls, name: str) -> "ShardName | None":
        match = _NAME.fullmatch(name)
        return cls(match[1], int(match[2]), int(match[3]), match[4] or "") if match else None

    def siblings(self) -> list[str]:
        """Every shard's name, in order, this one's included."""
        return [f"{self.stem}-{n:05}-of-{self.count:05}{self.suffix}" for n in range(1, self.count + 1)]
