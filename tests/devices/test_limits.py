"""Every op family on this device, and on it again under the limits of poorer ones."""

import pytest

import clkern as ck
from clkern.selftest.case import cases_of, families
from clkern.selftest.worker import check_family
from tests.support import GPU_FACTS, queue_as, slow_but

LIMITS = {
    "one item": {"max_group_size": 1, "max_item_sizes": (1, 1, 1)},
    # This ends at the kernels of "one item", which are then compiled already.
    "kernels of one item": {"kernel_group_limit": 1},
    "kernels of 64 items": {"kernel_group_limit": 64},
    "one axis": {"max_group_size": 1024, "max_item_sizes": (1024, 1, 1), "has_exact_divide": False},
}


def fault_of(case):
    """A refusal is a fault too. Were it raised, a device that truly lacks float64 would skip the test."""
    try:
        return case.fault()
    except ck.UnsupportedError as error:
        return str(error)


@pytest.mark.parametrize("limits", slow_but(LIMITS, "one item", "kernels of one item"))
@pytest.mark.parametrize("family", slow_but(families(), "conv", "indexing", "norm", "order", "products", "reduce"))
def test_small_work_groups_and_no_float64_give_the_same_results(queue, family, limits):
    poorer = queue_as(queue, **{**GPU_FACTS, "has_float64": False, **LIMITS[limits]})
    assert [(case.label, fault) for case in cases_of(family, poorer) if (fault := fault_of(case))] == []


@pytest.mark.slow
@pytest.mark.parametrize("family", families())
@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
def test_several_configs_of_every_schedule(request, family, on):
    messages = []
    check_family(family, request.getfixturevalue(on), 3, 0, lambda **message: messages.append(message))
    assert [message for message in messages if message["event"] == "wrong"] == []
    assert any(message["event"] == "passed" for message in messages)
