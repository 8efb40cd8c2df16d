<%namespace name="one_group" file="group.mako"/>\
<%namespace name="sink" file="${context['sink_file']}"/>\
// Quantizes groups that lie along a row to ${to.name}: one pass for the largest magnitude, one for the codes.
% if team > 1:
// ${team} work-items share a group.
% endif
${kernel.signature} {
    ${kernel.pointers}
% if team > 1:
    local int shares[${kernel.local_size[0]}];
    local long sum_shares[${kernel.local_size[0]}];
% endif

    const int member = get_local_id(0) % ${team};
    long row = get_global_id(0) / ${team} * team_groups / groups;
    long group = get_global_id(0) / ${team} * team_groups - row * groups;
    for (int done = 0; done < team_groups; done++) {
        const long first = group * group_size;
        const long count = row < rows ? min(group_size, length - first) : 0;

        ${one_group.quantize(sink, "row < rows")}
        if (++group == groups) group = 0, row++;
    }
}
