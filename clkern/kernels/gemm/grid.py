"""The work-groups of a product. templates/gemm/grid.mako is their C form."""

from __future__ import annotations

from typing import NamedTuple

from clkern.ctext import modulo
from clkern.device import Device
from clkern.dtypes import INT32, ScalarType, index_type
from clkern.kernels.gemm.routing import Routing, RoutingCode
from clkern.kernels.launch import MOST_GROUPS, Param, sizes
from clkern.layout import next_power_of_two

_PACKED_GROUP = 64  # work-items; a compute unit holds too few work-groups to be filled by groups of one warp


class GridCode(NamedTuple):
    """The compile-time part of a Grid."""

    is_flat: bool  # whether all the groups lie along x
    is_split: bool  # Split-K: whether each takes only a part of K
    teams: int = 1
    team_size: int = 1
    counter: ScalarType = INT32  # the type of a team's number in the whole launch
    routing: RoutingCode | None = None

    @property
    def first_k(self) -> str:
        return "first_k" if self.is_split else "0"

    @property
    def last_k(self) -> str:
        return "last_k" if self.is_split else "K"

    @property
    def item(self) -> str:
        """A work-item's number in its team."""
        return modulo("get_local_id(0)", self.team_size) if self.teams > 1 else "get_local_id(0)"


class Grid(NamedTuple):
    """Each of `batch` outputs has `across` by `down` teams of work-items for each of its `splits` parts of K.

    A team is a whole work-group, unless it is narrower than a warp. Then a group holds several `teams`.
    """

    across: int
    down: int
    batch: int
    splits: int
    split_depth: int
    team_size: int
    teams: int
    routing: Routing | None = None

    @property
    def code(self) -> GridCode:
        routing = self.routing.code if self.routing else None
        if self.teams > 1:
            return GridCode(True, self.splits > 1, self.teams, self.team_size, index_type(self._all_teams), routing)
        return GridCode(max(self.down, self.batch * self.splits) > MOST_GROUPS, self.splits > 1, routing=routing)

    @property
    def items(self) -> tuple[int, int, int]:
        if self.code.is_flat:
            return self._all_teams * self.team_size, 1, 1
        return self.across * self.team_size, self.down, self.batch * self.splits

    def params(self) -> list[Param]:
        params = sizes(INT32, groups_across=self.across, groups_down=self.down) if self.code.is_flat else []
        if self.code.is_split:
            params += sizes(INT32, group_splits=self.splits, split_depth=self.split_depth)
        if self.routing:
            params += self.routing.params()
        return params + (sizes(self.code.counter, all_teams=self._all_teams) if self.teams > 1 else [])

    @property
    def _all_teams(self) -> int:
        return self.across * self.down * self.batch * self.splits


def teams_in_a_group(device: Device, team_size: int, local_bytes: int) -> int:
    """How many teams, each with `local_bytes` of its own, make a group of whole warps."""
    if team_size >= device.warp_width:
        return 1
    (group,) = device.fit_group(max(_PACKED_GROUP, device.warp_width))
    room = next_power_of_two(device.local_bytes // max(1, local_bytes) + 1) // 2
    return max(1, min(group // team_size, room))
