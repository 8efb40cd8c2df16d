## Each sub-group is a team, whatever size the compiler gave it, and never waits for another.
<%page args="nest, stages"/>
<%namespace name="steps" file="/reduce/steps.mako"/>

<%def name="summary()">one sub-group</%def>

<%def name="each_block()">\
    ${steps.declare_shared()}\
    const int team_size = get_sub_group_size(), member = get_sub_group_local_id();
    const int own = get_sub_group_id() * team_size + member;
    const ${nest.index} first_block = get_group_id(0) * batch, last_block = min(first_block + batch, blocks);
    for (${nest.index} block = first_block + get_sub_group_id(); block < last_block; block += get_num_sub_groups()) {
        ${caller.body()}
    }\
</%def>

<%def name="unless_idle()">${caller.body()}</%def>

<%def name="merge(width, state)">\
% if stages.reducers:
    ${steps.merge_by_halves(width, state, 1, "sub_group_barrier")}\
    sub_group_barrier(CLK_LOCAL_MEM_FENCE);  // the next block uses the same slots
% endif
</%def>

<%def name="part()">${steps.await_rescue("sub_group_barrier")}</%def>
