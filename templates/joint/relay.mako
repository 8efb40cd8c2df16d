## The parts' grids lie along x, and their items never wait for each other. A part may read all that earlier ones wrote.
<%page args="parts, signature, group_size"/>\
<%namespace name="joint" file="parts.mako"/>\
${joint.functions()}\
// One work-group runs all the items of one part after another.
${signature} {
% for part in parts:
    % if not loop.first:
    barrier(CLK_GLOBAL_MEM_FENCE);
    % endif
    for (uint item = get_local_id(0); item < ${times(f"{part.name}_groups", part.group_size)}; item += ${group_size}) {
        ${joint.run(part, over("item", part.group_size), modulo("item", part.group_size))}
    }
% endfor
}
