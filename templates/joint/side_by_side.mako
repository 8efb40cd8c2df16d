## The parts have work-groups of one size, and do not depend on each other.
<%page args="parts, signature"/>\
<%namespace name="joint" file="parts.mako"/>\
${joint.functions()}\
// Each part has a range of the work-groups to itself.
${signature} {
    ${joint.declare_arrays()}\
    int group = get_group_id(0);
% for part in parts:
    if (0 <= group && group < ${part.name}_groups) {
        ${fence()}\
        ${joint.run(part, "group", "get_local_id(0)")}
        ${fence()}\
    }
    ${fence()}\
    % if not loop.last:
    group -= ${part.name}_groups;
    % endif
% endfor
}
## PoCL miscompiles a branch that holds barriers, unless barriers also open it, close it and follow it.
<%def name="fence()">\
% if any(part.local_arrays for part in parts):
    barrier(CLK_LOCAL_MEM_FENCE);
% endif
</%def>\
