<%namespace name="rules" file="rules.mako"/>\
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
    for (int turn = 0; turn < team_groups; turn++) {
        const long first = group * group_size;
        const long count = row < rows ? min(group_size, length - first) : 0;

        ${v.mask} lanes = 0;
        for (long i = member * ${v.width}; i < count; i += ${team * v.width}) {
            lanes = max(lanes, magnitude_bits_${v.tag}(${values()}));
        }
        int largest = top_lane_${v.mask.tag}(lanes);
        ${share("largest", "shares", "max({}, {})")}
        ${rules.scale(f32.vector(1), to)}

        long sum = 0;
        for (long i = member * ${v.width}; i < count; i += ${team * v.width}) {
            const ${v} quotient = is_zero ? (${v})0 : ${kernel.exact_quotient(v, values(), f"({v})scale")};
            const ${v.mask} codes = ${rules.code(v, to, "quotient", truncates)};
            ${sink.write_codes()}
        }
        ${share("sum", "sum_shares", "{} + {}") if needs_sum else ""}
        if (member == 0 && row < rows) {
            ${sink.write_scale()}
        }
        if (++group == groups) group = 0, row++;
    }
}
<%def name="values()" filter="trim" buffered="True">
${v.convert(x.read_from(x.at(depth=0), v.width, "depth", "first + i", "count - i" if is_ragged else None), x.type)}
</%def>\
<%def name="share(value, memory, combine)">\
% if team > 1:
    ${memory}[get_local_id(0)] = ${value};
    for (int reach = ${team // 2}; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < reach) {
            ${memory}[get_local_id(0)] = ${combine.format(f"{memory}[get_local_id(0)]", f"{memory}[get_local_id(0) + reach]")};
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ${value} = ${memory}[get_local_id(0) - member];
    barrier(CLK_LOCAL_MEM_FENCE);
% endif
</%def>\
