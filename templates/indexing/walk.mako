## Puts values at places of x, entry after entry. `shares` is a power of two.
## Where the indices vary along the columns, `width` is 1. `join` is an operator's C form, or None to overwrite.
<%page args="kernel, x, indices, values, join, checked, prefetches, width, index"/>\
// Writes values where their indices point. An element belongs to one work-item, which takes the entries in order.
${kernel.signature} {
    ${kernel.pointers}

    const ${index} item = get_global_id(0), share = item / col_items % shares;
    const ${index} first_row = item / col_items / shares * item_rows, last_row = min(first_row + item_rows, rows);
    const ${index} first_col = item % col_items * item_cols, last_col = min(first_col + item_cols, cols);
    for (${index} row = first_row; row < last_row; row++) {
        for (${index} entry = 0; entry < entries; entry++) {
% if prefetches:
            ${prefetch()}
% endif
% if indices.is_broadcast("col"):
            ${find_place()}
% endif
            ${index} col = first_col;
            for (; col <= last_col - ${width}; col += ${width}) {
% if not indices.is_broadcast("col"):
                ${find_place()}
% endif
                ${put(None)}
            }
% if width > 1:
            if (col < last_col) {
                const int count = last_col - col;
                ${put("count")}
            }
% endif
        }
    }
}
<%def name="find_place()">\
    const ulong place = place_of_${indices.type.tag}x1(${indices.read(1, "col")}, length);
% if checked:
    if (place >= length) *bad_index = 1;
% endif
    if (place >= length || (place & (shares - 1)) != share) continue;\
</%def>\
<%def name="prefetch()">\
    const ${index} later = min(entry + entries_ahead, entries - 1);
    const ulong wanted = place_of_${indices.type.tag}x1(${indices.read(1, "col", entry="later")}, length);
    if ((wanted & (shares - 1)) == share) {
        for (${index} col = first_col; col < last_col; col += ${64 // x.type.size}) {
            prefetch_${x.type.tag}x1(${x.at(place="wanted")});
% for source in values.sources:
            prefetch_${source.type.tag}x1(${source.at(entry="later")});
% endfor
        }
    }\
</%def>\
<%def name="put(count)">\
    ${values.statements(width, "col", count, declares=["value"])}
% if join:
    const ${x.type.vector(width)} old = ${x.read(width, "col", count)};
    const ${x.type.vector(width)} sum = ${join.format("old", "value", v=x.type.computed.vector(width))};
% endif
    ${x.write("sum" if join else "value", width, "col", count)}\
</%def>\
