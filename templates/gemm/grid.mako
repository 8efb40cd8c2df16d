## Which part of a product a work-group computes, from the parameters that clkern/kernels/gemm/grid.py lists.
<%page args="grid"/>
<%namespace name="route" file="routing.mako"/>

## Declares `across`, `down` and `batch`. The group's stretch of K is from `grid.first_k` to `grid.last_k`.
<%def name="locate()">\
% if grid.teams > 1:
    // A group holds ${grid.teams} teams. Those past the end repeat the last one, and store nothing.
    const ${grid.counter.c} own_team = ${over("get_global_id(0)", grid.team_size)};
    const bool is_idle = own_team >= all_teams;
    const ${grid.counter.c} team = min(own_team, all_teams - 1), line = team / groups_across;
    const int across = team - line * groups_across, down = line % groups_down;
    ${_locate_in_batch("line / groups_down")}\
% elif grid.is_flat:
    // The groups stand in one line, as a device takes fewer along its other axes.
    const long line = (long)get_group_id(0) / groups_across;
    const int across = get_group_id(0) - line * groups_across, down = line % groups_down;
    ${_locate_in_batch("line / groups_down")}\
% else:
    const int across = get_group_id(0), down = get_group_id(1);
    ${_locate_in_batch("(int)get_group_id(2)" if grid.is_split else "get_group_id(2)")}\
% endif
</%def>

<%def name="_locate_in_batch(number)">\
% if grid.is_split:
    const int batch = ${number} / group_splits, group_split = ${number} % group_splits;
    const int first_k = group_split * split_depth, last_k = first_k + min(split_depth, K - first_k);
% else:
    const int batch = ${number};
% endif
% if grid.routing:
    ${route.enter(grid.routing)}\
% endif
</%def>
