## A work-group holds one team or several. Neighbouring items read neighbouring memory: along the reduced axis
## they are members of one team, and across it they belong to neighbouring teams.
<%page args="kernel, nest, stages"/>
<%namespace name="steps" file="/reduce/steps.mako"/>

<%def name="summary()">${nest.members} items of a work-group</%def>

<%def name="each_block()">\
    ${steps.declare_shared()}\
    const int members = ${nest.members}, teams = ${kernel.local_size[0] // nest.members}, own = get_local_id(0);
    const int member = ${"own / teams" if nest.across else "own % members"};
    const ${nest.index} block = get_group_id(0) * teams + ${"own % teams" if nest.across else "own / members"};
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

## From here on the members go their own ways.
<%def name="part()">\
    ${steps.await_rescue("barrier")}\
    if (block >= blocks) return;
</%def>
