"""Stage 3: assigns and encodes a set of rows, in runs that are each in order of partition."""

import numpy as np
from numpy.typing import NDArray

from certa_core.native.memory import with_arena
from certa_core.vector import spill as spilling
from certa_core.vector.centroids import VACANT, fill_homes
from certa_core.vector.columns import Column
from certa_core.vector.entries import TRAILER_BYTES, Entries, empty_blocks, gather_entries
from certa_core.vector.holdings import Piece, homes_in
from certa_core.vector.model import Ivf
from certa_core.vector.panels import BLOCK
from certa_core.vector.quantizers import Quantizer, encode_rows
from certa_core.vector.space import Rows
from certa_core.vector.spill import Spill
from certa_core.vector.workers import Workers


def shuffle_and_quantize(
    ivf: Ivf,
    quantizer: Quantizer,
    column: Column,
    row_ids: Rows,
    kept: list[Piece],
    spill: Spill,
    workers: Workers,
) -> list[Piece]:
    """Give each of the rows an entry for every copy that it lacks in `kept`."""
    if len(row_ids) == 0:
        return []
    all_homes, runs = homes_in(kept, column.row_count, ivf.copies), []
    size = spilling.RUN_BYTES // (ivf.copies * (quantizer.code_bytes + TRAILER_BYTES)) + 1
    for start in range(0, len(row_ids), size):
        workers.call.report("encoding vectors", start, len(row_ids))
        rows = row_ids[start : start + size]
        homes = all_homes[rows]
        lacking = homes == VACANT
        fill_homes(ivf.assigner, column, rows, homes, workers)
        lines, copies = np.nonzero(lacking & (homes != VACANT))
        places = np.arange(len(lines), dtype=np.int32)
        entries = _encode(ivf, quantizer, column, rows[lines], homes[lines, copies], workers)
        run = Piece(entries, places, rows[lines], copies.astype(np.int32), homes[lines, copies])
        runs.append(_in_partition_order(run, spill))
    return runs


def _whole_codes(blocks: NDArray[np.uint8], code_bytes: int) -> Entries:
    return Entries(blocks=blocks, code_bytes=code_bytes, unit=code_bytes)


def _encode(
    ivf: Ivf, quantizer: Quantizer, column: Column, rows: Rows, partitions: Rows, workers: Workers
) -> Entries:
    blocks = empty_blocks(len(rows), quantizer.code_bytes)

    def encode(part: slice) -> None:
        out = _whole_codes(blocks[part.start // BLOCK :], quantizer.code_bytes)
        with_arena(encode_rows, ivf.assigner, quantizer, column, rows[part], partitions[part], out)

    workers.each_slice(encode, len(rows), cost=1024 * ivf.space.width)
    return _whole_codes(blocks, quantizer.code_bytes)


def _in_partition_order(run: Piece, spill: Spill) -> Piece:
    """Sort a run, so that the next stage reads it from front to back."""
    places, run = run.places, run.where(np.argsort(run.partitions, kind="stable"))
    code_bytes, zeros = run.entries.code_bytes, np.zeros_like(places)
    blocks = empty_blocks(len(places), code_bytes)
    target = _whole_codes(blocks, code_bytes)
    gather_entries(Entries.table([run.entries]), zeros, run.places, zeros, target)
    entries = _whole_codes(spill.keep([blocks], blocks.nbytes), code_bytes)
    return run._replace(entries=entries, places=places)
