"""Reads tensors from Matrix Market and FROSTT files."""

import gzip
import hashlib
import io
import re
import warnings
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

from warpsmith.errors import InputError

_LARGEST = {
    "float16": 65504.0,
    "bfloat16": 3.38e38,
    "float32": 3.4e38,
    "float64": float(np.finfo(np.float64).max),
}
_NUMBER = r"(?>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_WHOLE = r"\+?\d++"
_FIRST_ROW = re.compile(r"^[ \t]*([^%#\s][^#\n]*)", re.MULTILINE)


@dataclass(frozen=True)
class Entries:
    """Distinct entries. A FROSTT file states no shape, so its `shape` is only the least that holds them."""

    shape: tuple[int, ...]
    exact_shape: bool
    coordinates: NDArray[np.int32]  # a row for each mode, from zero
    values: NDArray[np.float64]

    @cached_property
    def archive(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, coordinates=self.coordinates, values=self.values)
        return buffer.getvalue()

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.archive).hexdigest()

    @property
    def file_name(self) -> str:
        return f"data-{self.sha256[:12]}.npz"


def read_entries(path: Path, tensor: str, order: int, dtype: str) -> Entries:
    """Reads a `.mtx` or `.tns` file, which may be gzipped. Entries with equal coordinates are summed."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in (".mtx", ".mm", ".tns"):
        raise InputError(f"{path} is neither a Matrix Market file (.mtx) nor a FROSTT file (.tns)")
    try:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        # Comments may be in any encoding; the numbers are ASCII.
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = file.read()
        shape, coordinates, values = _read_frostt(text) if suffix == ".tns" else _read_matrix_market(text)
    except (OSError, EOFError, ValueError, OverflowError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from None

    if order == 1 and len(shape) == 2 and 1 in shape:  # Matrix Market stores a vector as a column
        mode = int(shape[1] > 1)
        shape, coordinates = (shape[mode],), coordinates[mode : mode + 1]
    if len(shape) != order:
        raise InputError(f"{path} holds a tensor of order {len(shape)}, but {tensor} has order {order}")
    if not 0 < min(shape) <= max(shape) < 2**31:
        raise InputError(f"{path} has the shape {shape}; sizes must be from 1 to 2**31 - 1")

    ranks = np.lexsort(coordinates[::-1])
    coordinates, values = coordinates[:, ranks], values[ranks]
    starts = np.flatnonzero(np.diff(coordinates, prepend=-1).any(axis=0))
    coordinates, values = coordinates[:, starts], np.add.reduceat(values, starts)
    for value in values[~(np.abs(values) <= _LARGEST[dtype])][:1]:
        raise InputError(f"{path} holds the value {value}, which is not finite in {dtype}")
    return Entries(shape, suffix != ".tns", coordinates.astype(np.int32, order="C"), values)


_Table = tuple[tuple[int, ...], NDArray[np.int64], NDArray[np.float64]]


def _vet_rows(text: str, start: int, coordinates: int, values: int, comment: str) -> None:
    row = r"[ \t]++".join([_WHOLE] * coordinates + [_NUMBER] * values)
    if stray := re.compile(rf"^(?![ \t]*+(?:{row}[ \t]*+)?(?:$|{comment})).+", re.MULTILINE).search(text, start):
        line, wanted = text.count("\n", 0, stray.start()) + 1, ["coordinate"] * coordinates + ["value"] * values
        raise ValueError(f"line {line} is not a row of numbers ({' '.join(wanted)}): {stray[0][:80]!r}")


def _read_matrix_market(text: str) -> _Table:
    """SciPy stops at the first odd character of a number and skips further ones, so the rows are vetted first."""
    head = text[: sizes.end()] if (sizes := _FIRST_ROW.search(text)) else text
    _, _, count, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(head.encode()))
    if field == "complex":
        raise ValueError("complex values are not supported")
    if count > 2 * len(text):
        raise ValueError(f"its header promises {count} entries, which it is too short to hold")
    _vet_rows(text, len(head), 2 * (layout == "coordinate"), field != "pattern", "%")
    header = f"%%MatrixMarket matrix {layout} {'pattern' if field == 'pattern' else 'real'} {symmetry}\n"
    content = header + re.sub(r"\+(?<![eE]\+)", "", text.partition("\n")[2])
    matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content.encode()), spmatrix=False))
    if symmetry != "general" and matrix.tocsr().nnz < matrix.nnz:
        raise ValueError("its header says symmetric, but it lists an entry twice or on both sides")
    return matrix.shape, np.array(matrix.coords, dtype=np.int64), matrix.data.astype(np.float64)


def _read_frostt(text: str) -> _Table:
    try:
        with warnings.catch_warnings(action="ignore"):  # the empty file, which is an error below
            table = np.loadtxt(io.StringIO(text), ndmin=2).T
    except ValueError:
        if first := _FIRST_ROW.search(text):
            _vet_rows(text, 0, max(1, len(first[1].split()) - 1), 1, "#")  # which names the line
        raise
    if len(table) < 2 or not table.size:
        raise ValueError("it needs a line for each entry, with the coordinates and then the value")
    coordinates = table[:-1]
    valid = (coordinates >= 1) & (coordinates < 2**31) & (coordinates == np.floor(coordinates))
    for entry in np.flatnonzero(~valid.all(axis=0))[:1]:
        raise ValueError(
            f"entry {entry + 1} has the coordinates {' '.join(f'{c:g}' for c in coordinates[:, entry])}, "
            "but FROSTT coordinates are whole numbers from 1 to 2**31 - 1"
        )
    return tuple(int(size) for size in coordinates.max(axis=1)), coordinates.astype(np.int64) - 1, table[-1]
