## Quantizes along the fastest axis. `sink_file` says where the results go; group.mako has the other arguments.
<%page args="kernel, to, team, sink_file"/>\
<%namespace name="one_group" file="group.mako"/>\
<%namespace name="sink" file="${context['sink_file']}"/>\
// Quantizes groups that lie along a row to ${to.name}: one pass for the largest magnitude, one for the codes.
% if team > 1:
// ${team} work-items share a group.
% endif
${kernel.signature} {
    ${kernel.pointers}

% if team > 1:
    ${one_group.declare_shares()}\
    const int item = get_local_id(0), member = item % ${team};
% else:
    const int member = 0;
% endif
    const long first_group = ${over("get_global_id(0)", team)} * team_groups;
    long row = first_group / groups, group = first_group - row * groups;
    for (int done = 0; done < team_groups; done++) {
        const long first = group * group_size;
        const long count = row < rows ? min(group_size, length - first) : 0;

        ${one_group.quantize(sink, "row < rows")}
        if (++group == groups) group = 0, row++;
    }
}
