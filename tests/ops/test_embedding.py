import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from tests.support import FLOAT_TYPES, assert_close, scattered

ROWS, WIDTH = 37, 70


@pytest.fixture
def table(rng):
    return rng.standard_normal((ROWS, WIDTH), np.float32)


def rows_or_nan(table, ids):
    rows = [table[i] if 0 <= i < len(table) else np.full(table.shape[1], np.nan) for i in ids.tolist()]
    return np.array(rows, np.float64)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_rows_of_an_array_keep_its_type(queue, rng, table, dtype):
    table, ids = table.astype(dtype), rng.integers(0, ROWS, (2, 5))
    result = ck.embedding(to_device(table, queue), to_device(ids, queue))
    assert result.dtype == dtype
    assert_close(result, table[ids], 0)


@pytest.mark.parametrize("device", ["queue", "gpu_queue"])
@pytest.mark.parametrize("format", ["int4", "int8", "float16"])
def test_rows_of_a_packed_table(request, rng, format, device):
    queue = request.getfixturevalue(device)
    # Every format holds these exactly.
    codes, scales = rng.integers(-8, 8, (ROWS, WIDTH)), 2.0 ** rng.integers(-3, 3, (ROWS, 3))
    table = (codes * np.repeat(scales, 32, axis=1)[:, :WIDTH]).astype(np.float32)
    options = {} if format == "float16" else {"group_size": 32, "scales": to_device(scales.astype(np.float32), queue)}
    packed = ck.pack_weight(to_device(table, queue), format, **options)
    ids = np.array([*rng.permutation(ROWS), -1, ROWS, ROWS + 1, 2**32 + 3, -(2**63)])  # some lie in the padding
    result = ck.embedding(packed, to_device(ids, queue), out_of_range="ignore")
    assert result.dtype == np.float32
    assert_close(result, rows_or_nan(table, ids), 0)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_ids_out_of_range_give_nan_in_their_rows_only(queue, table, dtype):
    limits = np.iinfo(dtype)
    wanted = [0, ROWS - 1, ROWS, -1, 5, 2**32 + 3, limits.min, limits.max]
    ids = np.array([i for i in wanted if limits.min <= i <= limits.max], dtype)
    # Real rows lie on both sides of the view, so a stray read would not give NaN.
    view = to_device(np.tile(table, (3, 1)), queue)[ROWS : 2 * ROWS]
    assert_close(ck.embedding(view, to_device(ids, queue), out_of_range="ignore"), rows_or_nan(table, ids), 0)


def test_views_and_an_epilogue(queue, rng, table):
    ids, places = rng.integers(0, ROWS, (3, 4)), rng.standard_normal((4, WIDTH), np.float32)
    out = scattered(queue, np.zeros((3, 4, WIDTH), np.float16), rng)
    operands = {"gain": 3.0, "places": to_device(places, queue)}
    arrays = scattered(queue, table, rng), scattered(queue, ids, rng)
    ck.embedding(*arrays, epilogue="y * gain + places", operands=operands, out=out)
    assert_close(out, table[ids].astype(np.float64) * 3 + places)


def test_one_id_and_none(queue, table):
    on_device = to_device(table, queue)
    assert_close(ck.embedding(on_device, to_device(np.int64(4), queue)), table[4], 0)
    assert to_host(ck.embedding(on_device, to_device(np.zeros((0, 3), np.int64), queue))).shape == (0, 3, WIDTH)


def test_bad_input(queue, table):
    table, ids = to_device(table, queue), to_device(np.zeros(3, np.int32), queue)
    with pytest.raises(ck.InvalidProblemError, match="dtype of ids is"):
        ck.embedding(table, ids.view(np.float32))
    with pytest.raises(ck.InvalidProblemError, match="table has shape"):
        ck.embedding(table[0], ids)
    with pytest.raises(ck.InvalidProblemError, match="overlaps"):
        ck.embedding(table, ids, out=table[:3])
    with pytest.raises(TypeError, match="to_device"):
        ck.embedding(table, np.zeros(3, np.int32))
