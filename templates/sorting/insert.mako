## Keeps the first few entries of each span in registers, on a CPU. An entry is one word, and `keep` is at most `held`.
<%page args="kernel, keys, results, held, lanes, width, index"/>\
<%namespace name="steps" file="steps.mako"/>\
// Keeps the first entries of each span in sorted vectors. Only a key under the last of them is worth inserting.
${kernel.signature} {
    ${kernel.pointers}

    const ${index} first_task = get_global_id(0) * item_tasks;
    for (${index} task = first_task; task < min(first_task + item_tasks, tasks); task++) {
        const int row = task / splits, split = task % splits, first = split * span, last = min(first + span, cols);
        const int count = min(keep, last - first), unused = ${held} - count;
        ${select(i64.vector(lanes).unsigned, keys.type.vector(width))}
        for (int rank = 0; rank < count; rank++) {
            ${steps.emit(keys, results, "sorted[unused + rank]", "split * min(keep, span) + rank")}
        }
    }
}
<%def name="select(entries, v)">\
    // The unused lanes come first, so that the last lane is the one to beat.
% for first in range(0, held, lanes):
    ${entries} held${first} = ${entries.mask.lane_numbers} < ${plus("unused", -first)}
        ? (${entries})0 : (${entries})ULONG_MAX;
% endfor
    for (int col = first; col < first + count; col++) {
        ${insert(entries, f"entry_of_u32x1({keys.read(1, 'col')}, col)")}
    }
    uint bar = entry_key_u32x1(${entries.lane(f"held{held - lanes}", lanes - 1)});
    <%steps:each_vector width="${width}" first="first + count" last="last" args="count">\
        const ${v} found = ${steps.padded_keys(keys, width, "col", count)};
        uint rest = lane_bits_${v.mask.tag}(found < bar);
        if (rest) {
            uint key_of[${width}];
            ${v.vstore("found", "key_of")};
            for (; rest; rest &= rest - 1) {
                const int lane = 31 - clz(rest & -rest);
                ${insert(entries, "entry_of_u32x1(key_of[lane], col + lane)")}
            }
            bar = entry_key_u32x1(${entries.lane(f"held{held - lanes}", lanes - 1)});
        }\
    </%steps:each_vector>
    ulong sorted[${held}];
% for first in range(0, held, lanes):
    ${entries.vstore(f"held{first}", plus("sorted", first))};
% endfor
</%def>\
<%def name="insert(entries, entry)">\
    const ulong entry = ${entry};
% for first in reversed(range(0, held, lanes)):
    held${first} = with_inserted_${entries.tag}(held${first}, ${f"held{first - lanes}" if first else 0}, entry);
% endfor
</%def>\
