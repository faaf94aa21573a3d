"""A log cut into blocks of whole lines, so that memory stays bounded."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from gpukit._formats.decoding import clean

MAX_LINE_BYTES = 16 << 20
BLOCK_BYTES = 16 << 20
TEXT = pl.col("text")


@dataclass(frozen=True)
class Block:
    data: bytes  # clean UTF-8; every line ends in a newline
    numbers: pl.Series  # of those lines in the file, from 1

    def frame(self) -> pl.DataFrame:
        """Columns `line` and `text`, blank lines included."""
        # The leading line keeps Polars from taking text that starts like an archive for one.
        text = pl.read_lines(b"\n" + self.data, name="text").slice(1)
        return text.select(line=self.numbers, text="text")

    def after(self, line: int) -> "Block":
        """Without the lines up to this one."""
        skipped = int((self.numbers <= line).sum())
        return Block(self.data.split(b"\n", skipped)[-1], self.numbers.slice(skipped))

    @classmethod
    def of(cls, lines: pl.DataFrame) -> "Block":
        data = lines["text"].str.join("\n").item().encode() + b"\n" if len(lines) else b""
        return cls(data, lines["line"])


@dataclass
class Position:
    """How far whole lines have been handed out. `offset` counts the file's own bytes, after decompression."""

    offset: int = 0
    line: int = 0
    torn: bool = False  # the block in hand is a last line with no line end


def count_byte(data: bytes, byte: bytes) -> int:
    # In pieces that stay in the processor's cache, this is over twice as quick as bytes.count.
    codes, step = np.frombuffer(data, np.uint8), 1 << 18
    return sum(int(np.count_nonzero(codes[at : at + step] == ord(byte))) for at in range(0, len(codes), step))


def cut_blocks(pieces: Iterator[bytes], at: Position, reject: Callable[[int, str], None]) -> Iterator[Block]:
    """Whole lines, then a last line with no line end as a block of its own. Advances `at`."""
    carried, overlong = b"", False
    for piece in pieces:
        # Returns at the very end may be the first half of a Windows line end.
        end = piece.rfind(b"\n") + 1 or piece.rstrip(b"\r").rfind(b"\r") + 1
        first_end = (piece.find(b"\n") + 1 or piece.find(b"\r") + 1) if end else len(piece)
        if overlong or len(carried) + first_end > MAX_LINE_BYTES:
            if not overlong:
                at.line += 1
                reject(at.line, f"longer than the limit of {MAX_LINE_BYTES >> 20} MiB for a line")
            at.offset += len(carried) + first_end
            carried, overlong, piece, end = b"", not end, piece[first_end:], max(end - first_end, 0)
        if end:
            whole = b"".join((carried, memoryview(piece)[:end])) if carried else piece[:end]
            carried = piece[end:]
            block = _numbered(clean(whole), at.line)
            at.offset += len(whole)
            at.line += len(block.numbers)
            yield block
        else:
            carried += piece
    if (last := clean(carried)).strip():
        at.torn = True
        yield _numbered(last.removesuffix(b"\n") + b"\n", at.line)


def _numbered(data: bytes, lines_before: int) -> Block:
    first = lines_before + 1
    return Block(data, pl.int_range(first, first + count_byte(data, b"\n"), eager=True).alias("line"))


@contextmanager
def spooled(frames: Iterable[pl.DataFrame]) -> Iterator[list[Path]]:
    """Frames that must be read again in another order, as Parquet files that last as long as the context."""
    with TemporaryDirectory(prefix="gpukit-") as folder:
        for place, frame in enumerate(frames):
            frame.write_parquet(Path(folder, f"{place:09}"), compression="lz4", row_group_size=10_000)
        yield sorted(Path(folder).iterdir())
