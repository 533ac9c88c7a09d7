"""Numba kernels for the CPU. Each writes its result into its last arguments."""

import numpy as np

from meshwb.core.jit import Array, compiled, compiled_with
from meshwb.models.ops.gemm_microkernel import LANES, ROWS, multiply_tile

# Rows are scaled to at most this norm, so every term fits an int16 and every dot product an int32.
_QUANTIZED_NORM = 32_000
_BLOCK = 64
"""Rows in a cache block: they stay in the cache while every panel is multiplied with them."""
_MIN_SPARSE_WIDTH = 512
"""The fewest output channels for which zero columns are skipped."""
_MORTON_BITS = 4
"""Bits of each coordinate in a Morton code."""


@compiled
def _nonzero_columns(rows: Array, panels: int) -> tuple[Array, Array]:
    """List the columns of `rows` (R, K) that are not all zero, for each of the T tiles of rows.

    After a ReLU, about half are zero. Returns the padded lists (T, K) and their lengths (T,).
    For a weight of few `panels`, the search costs more than it saves, so all columns are listed.
    """
    tiles = (len(rows) + ROWS - 1) // ROWS
    columns = np.empty((tiles, rows.shape[1]), np.int32)
    counts = np.empty(tiles, np.int64)
    is_used = np.empty(rows.shape[1], np.uint8)
    for number in range(tiles):
        if panels * LANES < _MIN_SPARSE_WIDTH:
            for column in range(len(is_used)):
                columns[number, column] = column
            counts[number] = len(is_used)
            continue
        is_used[:] = 0
        for row in range(number * ROWS, min((number + 1) * ROWS, len(rows))):
            for column in range(len(is_used)):
                is_used[column] |= rows[row, column] != 0
        count = np.uint64(0)
        for column in range(len(is_used)):
            columns[number, count] = column
            count += is_used[column]
        counts[number] = count
    return columns, counts


@compiled
def dense(panels: Array, bias: Array, slope: Array, rows: Array, out: Array) -> None:
    """Set `out` (R, C) to the leaky ReLU of `rows` (R, K) @ weight + `bias`, with `slope` (1,)."""
    tile = np.empty((ROWS, LANES), rows.dtype)
    factor = slope[0]
    columns, counts = _nonzero_columns(rows, len(panels))
    for block in range(0, len(rows), _BLOCK):
        for number in range(len(panels)):
            panel = panels[number]
            first = number * LANES
            panel_bias = bias[first : first + LANES]
            for start in range(block, min(block + _BLOCK, len(rows)), ROWS):
                used = columns[start // ROWS, : counts[start // ROWS]]
                multiply_tile(rows, start, used, panel, tile)
                for row in range(min(ROWS, len(rows) - start)):
                    out_row = out[start + row, first:]
                    for lane in range(len(panel_bias)):
                        value = tile[row, lane] + panel_bias[lane]
                        out_row[lane] = value if value > 0 else value * factor


@compiled
def dense_backward(panels: Array, slope: Array, out: Array, grad_out: Array, rows: Array) -> None:
    """Write the input gradient of `dense` into `rows`, given panels of the transposed weight.

    Max pooling later in the network selects few rows. The rest have zero gradient, and are skipped.
    """
    active = np.empty((_BLOCK, out.shape[1]), out.dtype)
    results = np.empty((_BLOCK, rows.shape[1]), out.dtype)
    active_rows = np.empty(_BLOCK, np.int64)
    count = 0
    factor = slope[0]
    no_bias = np.zeros(rows.shape[1], out.dtype)
    no_slope = np.ones_like(slope)
    for row in range(len(rows)):
        has_gradient = False
        for channel in range(out.shape[1]):
            has_gradient |= grad_out[row, channel] != 0
        if has_gradient:
            for channel in range(out.shape[1]):
                grad = grad_out[row, channel]
                active[count, channel] = grad if out[row, channel] > 0 else grad * factor
            active_rows[count] = row
            count += 1
        if count == _BLOCK or row == len(rows) - 1:
            dense(panels, no_bias, no_slope, active[:count], results)
            for place in range(count):
                for term in range(rows.shape[1]):
                    rows[active_rows[place], term] = results[place, term]
            count = 0


@compiled
def matmul_max(panels: Array, rows: Array, values: Array, indices: Array) -> None:
    """Write the maximum and the argmax (G, C) over N of `rows` (G, N, K) times the weight."""
    tile = np.empty((ROWS, LANES), rows.dtype)
    best = np.empty(LANES, rows.dtype)
    best_index = np.empty(LANES, np.int32)
    for group in range(len(rows)):
        members = rows[group]
        columns, counts = _nonzero_columns(members, len(panels))
        for number in range(len(panels)):
            panel = panels[number]
            for start in range(0, len(members), ROWS):
                used = columns[start // ROWS, : counts[start // ROWS]]
                multiply_tile(members, start, used, panel, tile)
                for lane in range(LANES):
                    top = best[lane]
                    place = best_index[lane]
                    for row in range(ROWS):
                        if tile[row, lane] > top or start + row == 0:
                            top = tile[row, lane]
                            place = np.int32(start + row)
                    best[lane] = top
                    best_index[lane] = place
            for lane in range(min(LANES, values.shape[1] - number * LANES)):
                values[group, number * LANES + lane] = best[lane]
                indices[group, number * LANES + lane] = best_index[lane]


@compiled_with(fastmath={"reassoc"})
def quantize_rows(rows: Array, quantized: Array, scales: Array) -> None:
    """Quantize `rows` (G, N, K) to int16, with one scale (G, 1) for each group."""
    for group in range(len(rows)):
        max_squared_norm = np.float32(1e-30)
        for row in range(rows.shape[1]):
            squared = np.float32(0)
            for term in range(rows.shape[2]):
                squared += rows[group, row, term] ** 2
            max_squared_norm = np.maximum(max_squared_norm, squared)
        scales[group, 0] = np.sqrt(max_squared_norm) / _QUANTIZED_NORM
        scale = np.float32(1 / scales[group, 0])
        source = rows[group].reshape(-1)
        target = quantized[group].reshape(-1)
        for term in range(len(source)):
            target[term] = np.int32(np.rint(source[term] * scale))


@compiled
def matmul_max_backward(weight: Array, grad_out: Array, indices: Array, rows: Array) -> None:
    """Add each channel's `weight` (C, K), times `grad_out` (G, C), to its argmax row (G, N, K)."""
    for group in range(len(rows)):
        for channel in range(len(weight)):
            grad = grad_out[group, channel]
            row = indices[group, channel]
            if grad != 0:
                for term in range(weight.shape[1]):
                    rows[group, row, term] += grad * weight[channel, term]


@compiled
def ball_query(radius: float, coordinates: Array, centres: Array, members: Array) -> None:
    """Write the first k points (B, S, k) within `radius` of each of `centres` (B, S, 3).

    The points are (B, 3, N). Slots that are left over are filled with N.
    """
    size = members.shape[2]
    for cloud in range(len(coordinates)):
        x = coordinates[cloud, 0]
        y = coordinates[cloud, 1]
        z = coordinates[cloud, 2]
        for ball in range(centres.shape[1]):
            found = 0
            a = centres[cloud, ball, 0]
            b = centres[cloud, ball, 1]
            c = centres[cloud, ball, 2]
            for point in range(len(x)):
                members[cloud, ball, found] = point
                squared = (x[point] - a) ** 2 + (y[point] - b) ** 2 + (z[point] - c) ** 2
                found += squared <= radius**2
                if found == size:
                    break
            for slot in range(found, size):
                members[cloud, ball, slot] = len(x)


@compiled
def topk(scores: Array, indices: Array) -> None:
    """Write the columns (R, k) of the k highest `scores` (R, N) of each row, highest first.

    A row is split into at least 2k buckets. The k-th highest of the buckets' maxima is a lower
    bound on the k highest scores, which leaves only a few more than k candidates to rank.
    """
    count = scores.shape[1]
    size = indices.shape[1]
    buckets = min(count, max(64, 2 * size))
    maxima = np.empty(buckets, scores.dtype)
    candidates = np.empty(count, scores.dtype)
    columns = np.empty(count, np.int64)
    for number in range(len(scores)):
        row = scores[number]
        for bucket in range(buckets):
            maxima[bucket] = row[bucket]
        for start in range(buckets, count - buckets + 1, buckets):
            chunk = row[start:]
            for bucket in range(buckets):
                maxima[bucket] = max(maxima[bucket], chunk[bucket])
        bound = np.inf
        for top in maxima:
            bound = min(bound, top if _count_above(maxima, buckets, top) < size else np.inf)
        found = 0
        for column in range(count):
            columns[found] = column
            found += row[column] >= bound
        for place in range(found):
            candidates[place] = row[columns[place]]
        for slot in range(size):
            indices[number, slot] = -1
        for place in range(found):
            rank = _count_above(candidates, found, candidates[place])
            while rank < size and indices[number, rank] >= 0:
                rank += 1
            if rank < size:
                indices[number, rank] = columns[place]
        for slot in range(found, size):  # Only NaN scores leave slots empty.
            indices[number, slot] = 0


@compiled
def _count_above(values: Array, count: int, value: float) -> int:
    above = np.int32(0)
    for place in range(count):
        above = np.int32(above + (values[place] > value))
    return int(above)


@compiled
def neighbor_argmax(values: Array, neighbours: Array, indices: Array) -> None:
    """Write which (B, Q, C) of each point's `neighbours` (B, Q, k) has the highest `values`."""
    channels = values.shape[2]
    best = np.empty(channels, values.dtype)
    best_index = np.empty(channels, np.int32)
    for cloud in range(len(values)):
        for point in range(neighbours.shape[1]):
            for slot in range(neighbours.shape[2]):
                other = np.int32(neighbours[cloud, point, slot])
                for channel in range(channels):
                    value = values[cloud, other, channel]
                    top = best[channel]
                    place = best_index[channel]
                    better = (value > top) | (slot == 0)
                    best[channel] = value if better else top
                    best_index[channel] = other if better else place
            for channel in range(channels):
                indices[cloud, point, channel] = best_index[channel]


@compiled
def morton_order(clouds: Array, order: Array) -> None:
    """Write the order (B, N) of the points (B, N, 3) along a Z-order curve through [-1, 1]³."""
    codes = np.empty(clouds.shape[1], np.int64)
    cells = 1 << _MORTON_BITS
    for cloud in range(len(clouds)):
        starts = np.zeros(cells**3 + 1, np.int64)
        for point in range(len(codes)):
            code = 0
            for axis in range(3):
                position = (clouds[cloud, point, axis] + 1) * (cells // 2)
                cell = int(min(position, cells - 1)) if position > 0 else 0  # NaN gives 0.
                for bit in range(_MORTON_BITS):
                    code |= (cell >> bit & 1) << (3 * bit + axis)
            codes[point] = code
            starts[code + 1] += 1
        starts = starts.cumsum()
        for point in range(len(codes)):
            order[cloud, starts[codes[point]]] = point
            starts[codes[point]] += 1
