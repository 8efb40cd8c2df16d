## A work-group holds one team or several. Neighbouring items read neighbouring memory: along the reduced axis
## they belong to one team, and across it to neighbouring teams. `member` is an item's number within its team.
<%page args="kernel, nest, stages"/>
<%namespace name="steps" file="/reduce/steps.mako"/>

<%def name="summary()">${nest.team_size} items of a work-group</%def>

<%def name="each_block()">\
    ${steps.declare_shared()}\
    const int team_size = ${nest.team_size}, teams = ${kernel.local_size[0] // nest.team_size};
    const int own = get_local_id(0), member = ${"own / teams" if nest.across else "own % team_size"};
    const ${nest.index} block = get_group_id(0) * teams + ${"own % teams" if nest.across else "own / team_size"};
    ${caller.body()}\
</%def>

## A team past the last block reads nothing, but still meets the barriers.
<%def name="unless_idle()">\
    if (block < blocks) {
        ${caller.body()}
    }\
</%def>

<%def name="merge(width, state)">\
% if stages.reducers:
    ${steps.merge_by_halves(width, state, "teams" if nest.across else 1, "barrier")}\
% endif
</%def>

## The last barrier. After it, a team past the last block may return.
<%def name="part()">\
    ${steps.await_rescue("barrier")}\
    if (block >= blocks) return;
</%def>
