"""Writes at indices and through views that overlap themselves."""

import pytest
import torch
from torch.nn import functional as F

from clkern.torch.runtime import transfer
from tests.torch.support import assert_same, on_device

WRITES = {
    "index_copy": lambda x, i, v: x.index_copy_(0, i[:2], v[:2]),
    "index_add": lambda x, i, v: x.index_add_(0, i, v, alpha=2),
    "index_fill": lambda x, i, v: x.index_fill_(0, -i, 7),
    "index_put": lambda x, i, v: x.index_put_([i], v, accumulate=True),
    "index_reduce": lambda x, i, v: x.index_reduce_(0, i, v, "amin"),
    "own row": lambda x, i, v: x[:-1].__setitem__(i[:2], x[-1]),
    "reading around an axis": lambda x, i, v: x.view(-1, 4, 16)[i, :, i],
    "writing around an axis": lambda x, i, v: x.view(-1, 4, 16).mT.index_put_([i, i], v[:, :4], accumulate=True),
    "mask of rows": lambda x, i, v: x.__setitem__(x[:, 0] > 3.5, 0),
    "put": lambda x, i, v: x.T.put_(-i[:2], v[0, :2]),
    "scatter": lambda x, i, v: x.scatter_(0, i[:2, None].expand(2, 64), v),
    "scatter with add": lambda x, i, v: x.scatter_(0, i[:, None], 2.0, reduce="add"),
    "scatter amax": lambda x, i, v: x.scatter_reduce_(0, i[:, None].expand(3, 64), v, "amax"),
    "scatter mean": lambda x, i, v: x.scatter_reduce_(0, i[:, None].expand(3, 64), v, "mean"),
    "scatter sum": lambda x, i, v: x.scatter_reduce_(0, i[:, None].expand(3, 64), v, "sum", include_self=False),
    "max_norm": lambda x, i, v: F.embedding(i, x, max_norm=1.0),
}


@pytest.mark.filterwarnings("ignore:.*(is in beta|deprecated)")
@pytest.mark.parametrize("name", WRITES)
def test_a_write_at_indices_copies_no_other_rows(name):
    host = torch.randn(40_000, 64), torch.tensor([5, 11, 5]), torch.randn(3, 64)
    ours = on_device(host)
    torch.opencl.reset_peak_memory_stats()
    before = torch.opencl.memory_allocated()
    found = [WRITES[name](*ours) for _ in range(2)]
    assert torch.opencl.max_memory_allocated() - before < host[0].nbytes / 8
    assert_same([found, ours], [[WRITES[name](*host) for _ in range(2)], host])


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.unfold(0, 3, 1).fill_(2),
        lambda x: x[::2].unfold(0, 2, 1).zero_(),
        lambda x: x[3].expand(5).fill_(9),
    ],
)
def test_filling_a_view_that_overlaps_itself(write):
    host = torch.arange(1.0, 8)
    ours = on_device(host)
    assert_same([write(ours), ours], [write(host), host])


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x.copy_(torch.arange(6.0).view(3, 2)),
        lambda x: x.masked_fill_(torch.eye(3, 2, device=x.device).bool(), 0),
        lambda x: x.index_fill_(0, torch.tensor([1], device=x.device), 0),
        lambda x: x.uniform_(5, 5),
    ],
)
def test_other_writes_to_such_a_view_are_the_cpus(write, fallbacks):
    host = torch.arange(1.0, 8)
    ours = on_device(host)
    with pytest.warns(UserWarning, match="elements share memory"):
        write(ours[::2].unfold(0, 2, 1))
    write(host[::2].unfold(0, 2, 1))
    assert_same(ours, host)


SMALL_WORK = {
    "take": lambda x: x.T.take(torch.tensor([[3, -70000]]).to(x.device)),
    "masked_scatter": lambda x: x[0, :4].masked_scatter(x[0, :4] > 1, x.T),
    "overlapping fill": lambda x: x[::128, :3].unfold(0, 2, 1).fill_(7),
    "strided indices": lambda x: x[0][x.view(torch.int32)[::128, 0].zero_()],
    "fallback": lambda x: x[::128, 0].i0_() + x[::128, 1].expand(2, 4).i0(),
}


@pytest.mark.filterwarnings("ignore:.*has no opencl kernel")
@pytest.mark.parametrize("name", SMALL_WORK)
def test_small_work_on_a_view_does_not_copy_its_span(name, fallbacks, monkeypatch):
    host = torch.arange(512.0 * 512).view(512, 512) % 7
    x, read, moved = host.to("opencl"), transfer.read, []
    monkeypatch.setattr(transfer, "read", lambda queue, raw, *place: moved.append(len(raw)) or read(queue, raw, *place))
    torch.opencl.reset_peak_memory_stats()
    before = torch.opencl.memory_allocated()
    found = SMALL_WORK[name](x)
    assert torch.opencl.max_memory_allocated() - before + sum(moved) < x.nbytes / 16
    assert_same([found, x], [SMALL_WORK[name](host), host])
