"""One of the two processes of `test_distributed.py`. Each case runs on the CPU too, which is the reference."""

import copy
import sys
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel

import clkern.torch
from tests.torch.support import assert_same

RANK, FOLDER = int(sys.argv[1]), Path(sys.argv[2])
OTHER, TIMEOUT = 1 - RANK, timedelta(minutes=5)


def own(device, *shape):
    return (torch.arange(torch.Size(shape).numel()).view(shape) + 10.0 * RANK).to(device)


def collectives(device):
    total, largest, sent, at_root = (own(device, 4) for _ in range(4))
    dist.all_reduce(total)
    work = dist.all_reduce(largest, dist.ReduceOp.MAX, async_op=True)
    assert work.wait(timedelta(seconds=60)) and work.is_completed()
    dist.broadcast(sent, 1)
    dist.reduce(at_root, 0)
    parts, joined, share, dealt, swapped = [own(device, 2), own(device, 2)], *(own(device, n) for n in (4, 2, 2, 4))
    dist.all_gather(parts, own(device, 2))
    dist.all_gather_into_tensor(joined, own(device, 2))
    dist.reduce_scatter_tensor(share, own(device, 4))
    dist.scatter(dealt, [*own(device, 2, 2)] if RANK == 0 else None)
    dist.gather(own(device, 2), gathered := [own(device, 2), own(device, 2)] if RANK == 0 else None)
    dist.all_to_all_single(swapped, own(device, 4))
    dist.all_gather_object(objects := [None, None], own(device, 2))
    dist.barrier()
    results = [total, largest, sent, at_root * OTHER, parts, joined, share, dealt, gathered or [], swapped, objects]
    return [*results, work.get_future().wait()]


def views_and_types(device):
    matrix, halves, counts = own(device, 3, 4), own(device, 4).bfloat16(), own(device, 4).long()
    column = matrix[:, 1] if device != "cpu" else matrix[:, 1].clone()  # gloo's own takes no strides
    for tensor in (column, halves, counts):
        dist.all_reduce(tensor)
    matrix[:, 1] = column.clone()
    return [matrix, halves, counts]


def messages(device):
    first, second, third = (torch.zeros(3, device=device) for _ in range(3))
    for work in [dist.isend(own(device, 3), OTHER), dist.irecv(first, OTHER)]:
        work.wait()
    requests = [dist.P2POp(dist.irecv, second, OTHER), dist.P2POp(dist.isend, own(device, 3), OTHER)]
    for work in dist.batch_isend_irecv(requests):
        work.wait()
    if RANK:
        dist.send(own(device, 3), 0)
    else:
        assert dist.recv(third) == 1
    return [first, second, third]


class Model(nn.Module):
    def __init__(self, has_unused=False):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 6))
        self.unused = nn.Linear(2, 2) if has_unused else None
        self.register_buffer("shift", torch.randn(6))

    def forward(self, x):
        return self.layers(x) + self.shift


def trained(device, hook=None, **options):
    torch.manual_seed(RANK)  # so the processes start from different weights, and see different data
    model = DistributedDataParallel(Model("find_unused_parameters" in options).to(device), **options)
    if hook:
        model.register_comm_hook(None, hook)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        with nullcontext() if "static_graph" in options else model.no_sync():
            model(torch.randn(4, 6).to(device)).sum().backward()
        model(torch.randn(4, 6).to("cpu" if "device_ids" in options else device)).square().sum().backward()
        optimizer.step()
    return model, optimizer


def data_parallel(device):
    kinds = [{}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}, {"hook": fp16_compress_hook}]
    kinds += [{"static_graph": True}, {"bucket_cap_mb": 1e-4}, {"device_ids": None if device == "cpu" else [device]}]
    return [trained(device, **options)[0].state_dict() for options in kinds]


def checkpoints(device):
    model, optimizer = trained(device)
    path, saved = FOLDER / torch.device(device).type, copy.deepcopy(get_state_dict(model, optimizer))
    dcp.save(dict(zip("mo", get_state_dict(model, optimizer), strict=True)), checkpoint_id=path)
    dcp.async_save({"m": saved[0]}, checkpoint_id=path / "later").result()
    if RANK == 0:
        torch.save(model.module.state_dict(), path / "model.pt")
    dist.barrier()
    fresh, plain = Model().to(device), Model().to(device)
    other = torch.optim.AdamW(fresh.parameters())
    dcp.load(state := dict(zip("mo", get_state_dict(fresh, other), strict=True)), checkpoint_id=path)
    set_state_dict(fresh, other, model_state_dict=state["m"], optim_state_dict=state["o"])
    dcp.load(later := {"m": Model().to(device).state_dict()}, checkpoint_id=path / "later")
    plain.load_state_dict(torch.load(path / "model.pt", map_location=device))
    moments = get_state_dict(fresh, other)[1]["state"]
    assert_same([fresh.state_dict(), plain.state_dict(), later["m"], moments], [*[saved[0]] * 3, saved[1]["state"]], 0)
    return fresh.state_dict()


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (FOLDER / "store").as_uri(), TIMEOUT, world_size=2, rank=RANK)
    torch.opencl.set_device(RANK % torch.opencl.device_count())
    device = torch.device("opencl", torch.opencl.current_device())
    for case in (collectives, views_and_types, messages, data_parallel, checkpoints):
        assert_same(found := case(device), case("cpu"), 1e-3)
        print(case.__name__, "agrees")
        if case is collectives:
            assert found[-1][0].device == device
    assert not clkern.torch.fallbacks()
    dist.destroy_process_group()

    dist.init_process_group(None, (FOLDER / "again").as_uri(), TIMEOUT, world_size=2, rank=RANK)  # PyTorch's choice
    assert_same(views_and_types(device), views_and_types("cpu"))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
