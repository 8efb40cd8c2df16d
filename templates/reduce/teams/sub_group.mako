## Each sub-group is a team, whatever size the compiler gave it, and never waits for another.
<%namespace name="steps" file="/reduce/steps.mako"/>

<%def name="summary()">one sub-group</%def>

<%def name="extensions()">\
#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
</%def>

<%def name="each_tile()">\
    ${steps.declare_shared()}\
    const int members = get_sub_group_size(), member = get_sub_group_local_id();
    const int own = get_sub_group_id() * members + member;
    const ${tiling.index} first_tile = get_group_id(0) * batch, last_tile = min(first_tile + batch, tiles);
    for (${tiling.index} tile = first_tile + get_sub_group_id(); tile < last_tile; tile += get_num_sub_groups()) {
        ${caller.body()}
    }\
</%def>

<%def name="unless_idle()">${caller.body()}</%def>

<%def name="merge(width, state)">\
% if stages.reducers:
    ${steps.merge_by_halves(width, state, 1, "sub_group_barrier")}\
    sub_group_barrier(CLK_LOCAL_MEM_FENCE);  // the next tile uses the same slots
% endif
</%def>
