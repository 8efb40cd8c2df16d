## Running sums with vectors along the line. `span` is a whole number of a group's strides.
## Without an `epilogue`, it writes only the sum of each split, to `totals`.
<%page args="kernel, x, epilogue, v, vectors, is_split, index"/>\
<%namespace name="carry" file="carry.mako"/>\
// A group walks a split of a line. Each item sums its vectors, and adds what came before them.
${kernel.signature} {
    ${kernel.pointers}

% if kernel.local_size[0] > 1:
    local ${v.one} running[${kernel.local_size[0]}];
    const int local_id = get_local_id(0);
% endif
    const ${index} group = get_group_id(0), split = group % walked, first_row = group / walked * group_rows;
    const ${index} first = split * span, last = min(first + span, steps);
    for (${index} row = first_row; row < min(first_row + group_rows, rows); row++) {
        ${v.one} sum = 0${", lost = 0" if v.scalar.is_float else ""};
% if is_split and epilogue:
        for (${index} earlier = 0; earlier < split; earlier++) {
            ${carry.add(v.one, "sum", "lost", "totals[row * splits + earlier]")}
        }
% endif
        for (${index} start = first; start < last; start += ${v.width * vectors * kernel.local_size[0]}) {
            ${stride(kernel.local_size[0])}
        }
% if not epilogue:
        ${"if (local_id == 0) " if kernel.local_size[0] > 1 else ""}totals[row * splits + split] = sum;
% endif
    }
}
<%def name="stride(group)">\
    const ${index} step = ${plus("start", times("local_id", v.width * vectors)) if group > 1 else "start"};
    ${v.one} total = 0;
    ${v} sums[${vectors}];
    #pragma unroll
    for (int i = 0; i < ${vectors}; i++) {
        const ${index} at = step + ${times("i", v.width)}, count = last - at;
        const ${v} found = count > 0 ? ${v.convert(x.read(v.width, "step", "count", step="at"), x.type)} : (${v})0;
        sums[i] = running_lanes_${v.tag}(found) + total;
        total = ${v.lane("sums[i]", v.width - 1)};
    }
% if group > 1:
    for (int reach = 1; reach < ${group}; reach *= 2) {
        running[local_id] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (local_id >= reach) total += running[local_id - reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    running[local_id] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    const ${v.one} before = local_id ? running[local_id - 1] : 0;
    total = running[${group - 1}];
    barrier(CLK_LOCAL_MEM_FENCE);
% endif
% if epilogue:
    #pragma unroll
    for (int i = 0; i < ${vectors}; i++) {
        const ${index} at = step + ${times("i", v.width)}, count = last - at;
        if (count > 0) {
            const ${v} y = ${carry.plus_carry(v, "sum", "lost", "before + sums[i]" if group > 1 else "sums[i]")};
            ${epilogue.statements(v.width, "step", "count", {"y": "y"}, step="at")}
        }
    }
% endif
    ${carry.add(v.one, "sum", "lost", "total")}\
</%def>\
