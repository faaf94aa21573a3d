"""One log, as a reader sees it: its text, what is known so far, and what the receipt will say."""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from gpukit._errors import UnreadableError
from gpukit._formats import blocks
from gpukit._formats.blocks import Block, Position, cut_blocks
from gpukit._formats.clock import Clock, ClockMemory
from gpukit._formats.decoding import UTF_8, RawFile, clean, encoding_of, is_binary
from gpukit._formats.numbers import parse_numbers
from gpukit._site import FileOptions

HEAD_BYTES = 128 << 10
_UNDECODED = re.compile("\ufffd(?![+])".encode())  # a + follows where Slurm cut a character in two
_REJECTS = pl.Schema({"line": pl.Int64, "reason": pl.String})


@dataclass
class Remarks:
    """What a reader assumed or noticed, for the receipt."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tallies: dict[str, int] = field(default_factory=dict)

    def sentences(self) -> list[str]:
        counted = [f"{what}: {count:,}" for what, count in self.tallies.items()]
        return [*self.notes, *(f"warning: {text}" for text in (*self.warnings, *counted))]


@dataclass
class Rejects:
    """Rejected lines on their way to the store."""

    single: list[tuple[int, str]] = field(default_factory=list)
    frames: list[pl.DataFrame] = field(default_factory=list)

    def take(self) -> pl.DataFrame:
        taken = pl.concat([pl.DataFrame(self.single, _REJECTS, orient="row"), *self.frames])
        self.single, self.frames = [], []
        return taken.with_columns(pl.col("reason").str.slice(0, 300)).unique(maintain_order=True)


@dataclass
class Memory:
    """All that a reader knows after some lines, and so all it needs to go on from there."""

    position: Position = field(default_factory=Position)
    state: dict[str, Any] = field(default_factory=dict)
    clock: ClockMemory = field(default_factory=ClockMemory)
    remarks: Remarks = field(default_factory=Remarks)


def _damaged(cause: str | None) -> UnreadableError:
    return UnreadableError(f"the compressed file is damaged ({cause}). Copy it again")


class Log:
    """Decompressed, decoded and free of colour codes. Under `pdsh` or `srun -l`, one host's lines only."""

    def __init__(self, path: Path, options: FileOptions, name: str, memory: Memory | None = None) -> None:
        self.path = path
        self.options = options
        self.name = name  # the file's stem, without the suffixes of rotation and compression
        self.memory = memory or Memory()
        self.rejects = Rejects()
        self.decimal_comma = False
        self.before_torn_line: Memory | None = None  # where to go on when the log has grown
        self.on_read: Callable[[int], None] = lambda bytes_on_disk: None

    @cached_property
    def head_bytes(self) -> bytes:
        with RawFile(self.path) as raw:
            head = raw.read(HEAD_BYTES)
        if raw.corrupt or (raw.damage and b"\n" not in head):
            raise _damaged(raw.damage)
        if self.path.suffix in (".gz", ".bz2", ".xz", ".zst") and not raw.compressed and is_binary(head):
            raise _damaged(f"it does not start as a {self.path.suffix} file does")
        return head

    @property
    def outgrows_head(self) -> bool:
        return len(self.head_bytes) == HEAD_BYTES

    @property
    def is_parquet(self) -> bool:
        return self.head_bytes.startswith(b"PAR1")

    @cached_property
    def _encoding(self) -> str | None:
        """None while all the text has been ASCII, which says nothing about the rest."""
        if self.options.encoding:
            return self.options.encoding
        is_ascii = self.head_bytes.isascii() and b"\0" not in self.head_bytes
        return None if is_ascii else encoding_of(self.head_bytes)

    @property
    def encoding(self) -> str | None:
        """None for UTF-8, the only encoding in which a grown log is resumed rather than read again."""
        name = codecs.lookup(self._encoding or UTF_8).name
        return None if name == "utf-8" else name

    @cached_property
    def head_text(self) -> str:
        """The start of the file. It may end in the middle of a line."""
        data = self.head_bytes.decode(self.encoding, "replace").encode() if self.encoding else self.head_bytes
        return clean(data).decode()

    @cached_property
    def head(self) -> list[str]:
        """The first lines, blank ones included."""
        lines = self.head_text.split("\n")
        cut = self.outgrows_head and len(lines) > 1
        return lines[:-1] if cut or not lines[-1] else lines

    @cached_property
    def head_numbers(self) -> list[int]:
        """The line numbers of `head`, which have gaps where other hosts' lines lie between."""
        return list(range(1, len(self.head) + 1))

    def has(self, pattern: str) -> bool:
        """Whether the start of the file matches, in any letter case; ^ and $ match at each line."""
        return re.search(pattern, self.head_text, re.IGNORECASE | re.MULTILINE) is not None

    @property
    def state(self) -> dict[str, Any]:
        """A resumable reader's own memory, as JSON values."""
        return self.memory.state

    def carried(self, key: str, values: pl.Series, default: Any = None) -> pl.Series:
        """`values` with each NULL replaced by the last value before it, in this block or an earlier one."""
        earlier = pl.Series([self.state.get(key, default)], dtype=values.dtype)
        filled = pl.concat([earlier, values]).forward_fill()
        self.state[key] = filled[-1]
        return filled.slice(1).alias(key)

    @property
    def zone(self) -> str:
        return self.options.timezone or "UTC"

    @property
    def torn(self) -> bool:
        """Whether the line in hand is the last and has no line end, so that it may be cut short."""
        return self.memory.position.torn

    def pieces(self, size: int) -> Iterator[bytes]:
        """The rest of the file as UTF-8, with no regard for lines and not yet cleaned."""
        with RawFile(self.path) as raw:
            raw.skip_to(self.memory.position.offset)
            decoder = None
            while (piece := raw.read(size)) and not raw.corrupt:
                if self._encoding is None and not piece.isascii():
                    piece += raw.read(HEAD_BYTES)  # its first accent may be its last byte
                    self._encoding = encoding_of(piece)
                if self.encoding and not decoder:
                    self.note(f"read as {self.encoding} text; --encoding sets another encoding")
                    decoder = codecs.getincrementaldecoder(self.encoding)("replace")
                self.on_read(raw.file.tell())
                yield decoder.decode(piece).encode(errors="replace") if decoder else piece
            if raw.corrupt:
                raise _damaged(raw.damage)
            if decoder:
                yield decoder.decode(b"", final=True).encode()
            if raw.other_sheets:
                self.warn(f"only its first sheet was read; save {', '.join(raw.other_sheets)} as CSV too")
            if raw.damage:
                self.warn(f"the archive is damaged ({raw.damage}); it was read up to there. Copy it again")

    def blocks(self) -> Iterator[Block]:
        """The file, once, in blocks of whole lines."""
        for block in cut_blocks(self.pieces(blocks.BLOCK_BYTES), self.memory.position, self.reject):
            if self.torn:
                self.before_torn_line = deepcopy(self.memory)
                self.before_torn_line.position.torn = False
            if not block.data.isascii() and _UNDECODED.search(block.data):
                self.warn("some characters could not be decoded; --encoding sets the file's encoding")
            yield block

    def chunks(self) -> Iterator[pl.DataFrame]:
        """The blocks as frames of `line` and `text`."""
        return (block.frame() for block in self.blocks())

    def lines(self) -> Iterator[tuple[int, str]]:
        return (row for chunk in self.chunks() for row in chunk.iter_rows())

    def times(
        self, stamps: pl.Series, *, by: pl.Series | None = None, not_before: pl.Series | None = None
    ) -> pl.Series:
        """Text in any spelling, epoch numbers or naive times, as UTC; NULL where a cell is no time.

        An hour that daylight saving repeats is settled by the order of rows (within each value of `by`),
        or, where rows are in no order, as the first reading that is not before `not_before`.
        """
        return Clock(self.zone, self.options.date_order, self.memory.clock).read(stamps, by, not_before)

    def numbers(self, cells: pl.Series, units: Mapping[str, float] = {}, bare: float = 1.0) -> pl.Series:
        """Cells as floats. Those that are neither numbers nor marked missing are counted.

        `units` has the factor of each unit that a cell may name, and `bare` is that of cells that name none.
        Without `units`, any unit is dropped.
        """
        values, unread = parse_numbers(cells, self.decimal_comma, units, bare)
        self.tally(f"{cells.name} values that are not numbers or have an unknown unit", len(unread))
        return values

    def reject(self, line: int, reason: str) -> None:
        self.rejects.single.append((line, reason))

    def reject_all(self, rows: pl.DataFrame, reason: str | pl.Expr) -> None:
        """Reject every `line` of a frame."""
        if len(rows):
            reasons = pl.lit(reason) if isinstance(reason, str) else reason
            self.rejects.frames.append(rows.select("line", reason=reasons).cast(_REJECTS))

    def keep(self, rows: pl.DataFrame, wanted: pl.Expr, reason: str | pl.Expr) -> pl.DataFrame:
        """The wanted rows. The others are rejected."""
        kept = rows.with_columns(_kept=wanted)["_kept"].fill_null(False)
        self.reject_all(rows.filter(~kept), reason)
        return rows.filter(kept)

    def pass_over(self, rows: pl.DataFrame, unwanted: pl.Expr | pl.Series, note: str) -> pl.DataFrame:
        """The rows that are not unwanted. If there are others, the note says why they are not needed."""
        if len(kept := rows.remove(unwanted)) < len(rows):
            self.note(note)
        return kept

    def possible(self, values: pl.Series, impossible: pl.Series) -> pl.Series:
        """The values, with the impossible ones counted and NULL."""
        self.tally(f"impossible {values.name} values, taken as unknown", impossible)
        return values.set(impossible.fill_null(False), None) if impossible.any() else values

    def note(self, assumption: str) -> None:
        if assumption not in self.memory.remarks.notes:
            self.memory.remarks.notes.append(assumption)

    def warn(self, warning: str) -> None:
        if warning not in self.memory.remarks.warnings:
            self.memory.remarks.warnings.append(warning)

    def tally(self, what: str, count: int | pl.Series = 1) -> None:
        """Count towards the warning "<what>: <total>". A series counts its true values."""
        if total := int(count.sum() if isinstance(count, pl.Series) else count):
            tallies = self.memory.remarks.tallies
            tallies[what] = tallies.get(what, 0) + total
