## The parts have one grid. A work-group may read what the same work-group wrote in an earlier part.
<%page args="parts, signature"/>\
<%namespace name="joint" file="parts.mako"/>\
${joint.functions()}\
// Each work-group runs its share of one part after another.
${signature} {
    ${joint.declare_arrays()}\
% for part in parts:
    % if not loop.first:
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    % endif
    ${joint.run(part, "get_group_id(0)", "get_local_id(0)")}
% endfor
}
