## The parts have work-groups of one size, and do not depend on each other.
<%page args="parts, signature"/>\
<%namespace name="joint" file="parts.mako"/>\
${joint.functions()}\
// Each part has a range of the work-groups to itself.
${signature} {
    ${joint.declare_arrays()}\
    int group = get_group_id(0);
    if (group < ${parts[0].name}_groups) {
        ${joint.run(parts[0], "group", "get_local_id(0)")}
% for before, part in zip(parts, parts[1:]):
    } else if ((group -= ${before.name}_groups) < ${part.name}_groups) {
        ${joint.run(part, "group", "get_local_id(0)")}
% endfor
    }
}
