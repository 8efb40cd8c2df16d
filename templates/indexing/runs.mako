## Puts values at places of x, given each line's entries sorted by place. A run is the entries of one place.
## `join` is the C form of the operator that "sums" them, or None to overwrite.
## To sum, the sorted entries are cut into chunks. A first launch, `sums_heads`, sums the part of each chunk that goes
## on with an earlier chunk's run. Where the indices vary along the columns, `width` is 1.
<%page args="kernel, x, ranked, heads, values, join, identity, checked, sums_heads, width, index"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
% if sums_heads:
// Sums the entries at the head of each chunk whose run began before it.
% elif join:
// The first entry of each run adds the whole run to x: what is in its own chunk, then the heads of later ones.
% else:
// The last entry of each run writes its value to x.
% endif
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const ${index} line = row / ${"chunks" if sums_heads else "entries"};
        const int rank = ${"row % chunks * chunk_entries" if sums_heads else "row % entries"};
        const long place = ${place_at("rank")};
% if checked and not sums_heads:
        if (place >= length) *bad_index = 1;
% endif
% if sums_heads:
        if (place < length && rank > 0 && ${place_at("rank - 1")} == place) {
            ${sum_in_chunk(count)}
            ${heads.write("sum", width, "col", count, row="line", chunk="row % chunks")}
        }
% elif join:
        if (place < length && (rank == 0 || ${place_at("rank - 1")} != place)) {
            ${sum_in_chunk(count)}
            for (int head = chunk_end; head < entries && ${place_at("head")} == place; head += chunk_entries) {
                ${add(heads.read(width, "col", count, row="line", chunk="head / chunk_entries"))}
            }
            ${add(x.read(width, "col", count, row="line"))}
            ${x.write("sum", width, "col", count, row="line")}
        }
% else:
        if (place < length && (rank == entries - 1 || ${place_at("rank + 1")} != place)) {
            ${value_at("rank", count)}
            ${x.write("value", width, "col", count, row="line")}
        }
% endif
    </%stream:each_vector>
}
<%def name="add(term)">sum = ${join.format("sum", term, v=x.type.computed.vector(width))};</%def>\
<%def name="place_at(rank)">entry_key_u32x1(${ranked.read(1, "col", row="line", entry=rank)})</%def>\
<%def name="value_at(rank, count)">\
    const int entry = entry_col_u32x1(${ranked.read(1, "col", row="line", entry=rank)});
    ${values.statements(width, "col", count, declares=["value"], row="line")}\
</%def>\
<%def name="sum_in_chunk(count)">\
    const int chunk_end = min((rank | (chunk_entries - 1)) + 1, entries);
    ${x.type.vector(width)} sum = ${identity};
    for (int next = rank; next < chunk_end && ${place_at("next")} == place; next++) {
        ${value_at("next", count)}
        ${add("value")}
    }\
</%def>\
