## Sorts spans of rows in a group's local memory. A span fits in a `block`, or else `selects`, and `keep` fits in half.
<%page args="kernel, keys, results, block, selects"/>\
<%namespace name="steps" file="steps.mako"/>\
// Keeps the first entries of each span, by a bitonic network in which the lesser entry always moves down.
${kernel.signature} {
    ${kernel.pointers}

    local ${keys.entry} held[${block}];
    const int local_id = get_local_id(0), row = get_group_id(0) / splits, split = get_group_id(0) % splits;
    const int first = split * span, last = min(first + span, cols);
% if selects:
    // The atomic counter orders entries at random, but no two are equal, so the sorted result is deterministic.
    local int filled;
    ${keys.entry} bar = (${keys.entry})ULONG_MAX;
    int count = 0;
    for (int start = first; start < last;) {
        if (local_id == 0) filled = count;
        barrier(CLK_LOCAL_MEM_FENCE);
        const int end = min(last, start + ${block} - count);
        for (int col = start + local_id; col < end; col += ${kernel.local_size[0]}) {
            const ${keys.entry} entry = ${entry_at("col")};
            if (precedes_${keys.type.tag}x1(entry, bar)) held[atomic_inc(&filled)] = entry;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        count = filled, start = end;
        const int sorted = end == last || count > ${3 * block // 4} ? count : 0;
        ${sort("sorted")}
        if (sorted) {
            count = min(count, keep);
            bar = held[count - 1];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
% else:
    const int count = last - first;
    for (int i = local_id; i < count; i += ${kernel.local_size[0]}) held[i] = ${entry_at("first + i")};
    barrier(CLK_LOCAL_MEM_FENCE);
    ${sort("count")}
% endif
    for (int rank = local_id; rank < min(count, keep); rank += ${kernel.local_size[0]}) {
        ${steps.emit(keys, results, "held[rank]", "split * min(keep, span) + rank")}
    }
}
<%def name="entry_at(col)">entry_of_${keys.type.tag}x1(${keys.read(1, col)}, ${col})</%def>\
<%def name="sort(count)">\
    for (int run = 1; run < ${count}; run *= 2) {
        for (int reach = run; reach > 0; reach /= 2) {
            for (int pair = local_id; pair < ${block // 2}; pair += ${kernel.local_size[0]}) {
                const int low = 2 * pair - (pair & (reach - 1)), high = low ^ (reach == run ? 2 * run - 1 : reach);
                if (high < ${count}) {
                    const ${keys.entry} a = held[low], b = held[high];
                    if (precedes_${keys.type.tag}x1(b, a)) held[low] = b, held[high] = a;
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }\
</%def>\
