## Sorts spans of rows on a CPU. `capacity` holds a whole span, or else `keep` entries and at least a vector more.
<%page args="kernel, keys, results, digit_bits, width, index"/>\
<%namespace name="steps" file="steps.mako"/>\
${steps.radix_sort(keys, digit_bits)}
// Keeps the first entries of each span. Once it has enough, only a key under the last of them is worth holding.
${kernel.signature} {
    ${kernel.pointers}

    const long worker = get_global_id(0);
    global ${keys.entry} *held = (global ${keys.entry} *)scratch + 2 * worker * capacity, *spare = held + capacity;
    for (${index} task = worker; task < tasks; task += workers) {
        const int row = task / splits, split = task % splits, first = split * span, last = min(first + span, cols);
        int count = min(capacity, last - first);
        for (int i = 0; i < count; i++) held[i] = entry_of_${keys.type.tag}x1(${keys.read(1, "first + i")}, first + i);
        for (int col = first + count;;) {
            radix_sort(&held, &spare, count);
            count = min(count, keep);
            if (col >= last) break;
            ${hold_contenders(keys.type.vector(width))}
        }
        for (int rank = 0; rank < count; rank++) {
            ${steps.emit(keys, results, "held[rank]", "split * min(keep, span) + rank")}
        }
    }
}
<%def name="hold_contenders(v)">\
    const ${v.one} bar = entry_key_${v.one.tag}(held[keep - 1]);
    for (; col < last && count + ${width} <= capacity; col += ${width}) {
        const ${v} found = ${steps.padded_keys(keys, width, "col", "last - col")};
        uint rest = lane_bits_${v.mask.tag}(found < bar);
        if (!rest) continue;
        ${v.one} key_of[${width}];
        ${v.vstore("found", "key_of")};
        for (; rest; rest &= rest - 1) {
            const int lane = 31 - clz(rest & -rest);
            held[count++] = entry_of_${v.one.tag}(key_of[lane], col + lane);
        }
    }\
</%def>\
