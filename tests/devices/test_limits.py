"""Every op family on this device, and on it again under the limits of poorer ones."""

import pytest

from clkern.selftest.case import cases_of, families
from clkern.selftest.worker import check_family
from tests.support import GPU_FACTS, queue_as

LIMITS = {
    "one item": {"max_group_size": 1, "max_item_sizes": (1, 1, 1)},
    "one axis": {"max_group_size": 1024, "max_item_sizes": (1024, 1, 1), "has_exact_divide": False},
}


@pytest.mark.parametrize("family", families())
@pytest.mark.parametrize("limits", ["one item", pytest.param("one axis", marks=pytest.mark.slow)])
def test_tiny_work_groups_give_the_same_results(queue, family, limits):
    poorer = queue_as(queue, **{**GPU_FACTS, **LIMITS[limits]})
    assert [(case.label, fault) for case in cases_of(family, poorer) if (fault := case.fault())] == []


@pytest.mark.slow
@pytest.mark.parametrize("family", families())
@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
def test_several_configs_of_every_schedule(request, family, on):
    messages = []
    check_family(family, request.getfixturevalue(on), 3, 0, lambda **message: messages.append(message))
    assert [message for message in messages if message["event"] == "wrong"] == []
    assert any(message["event"] == "passed" for message in messages)
