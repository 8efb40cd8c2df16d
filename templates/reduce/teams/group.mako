## A work-group holds one team or several. Neighbouring items read neighbouring memory: along the reduced axis
## they are members of one team, and across it they belong to neighbouring teams.
<%namespace name="steps" file="/reduce/steps.mako"/>

<%def name="summary()">${tiling.members} items of a work-group</%def>

<%def name="each_tile()">\
    ${steps.declare_shared()}\
    const int members = ${tiling.members}, teams = ${kernel.local_size[0] // tiling.members}, own = get_local_id(0);
    const int member = ${"own / teams" if tiling.across else "own % members"};
    const ${tiling.index} tile = get_group_id(0) * teams + ${"own % teams" if tiling.across else "own / members"};
    ${caller.body()}\
</%def>

## A team past the last tile reads nothing, but still meets the barriers.
<%def name="unless_idle()">\
    if (tile < tiles) {
        ${caller.body()}
    }\
</%def>

<%def name="merge(width, state)">\
% if stages.reducers:
    ${steps.merge_by_halves(width, state, "teams" if tiling.across else 1, "barrier")}\
% endif
    if (tile >= tiles) return;
</%def>
