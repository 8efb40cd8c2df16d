## Running sums with vectors across the lines. Without an `epilogue`, it writes only the sum of each split, to `totals`.
<%page args="kernel, x, epilogue, v, vectors, is_split, index"/>\
<%namespace name="carry" file="carry.mako"/>\
// A work-item walks a split of some adjacent lines.
${kernel.signature} {
    ${kernel.pointers}

    const ${index} item = get_global_id(0), split = item / col_items % walked;
    const ${index} first_row = item / col_items / walked * item_rows, last_row = min(first_row + item_rows, rows);
    const ${index} first_col = ${times("item % col_items", v.width * vectors)};
% if vectors > 1:
    const int held = min((${index})${vectors}, ${over(plus("cols - first_col", v.width - 1), v.width)});
% else:
    const int held = 1;
% endif
    for (${index} row = first_row; row < last_row; row++) {
        ${v} sum[${vectors}]${f", lost[{vectors}]" if v.scalar.is_float else ""};
        for (int i = 0; i < held; i++) sum[i] = ${"lost[i] = " if v.scalar.is_float else ""}0;
% if is_split and epilogue:
        for (${index} earlier = 0; earlier < split; earlier++) {
            <%self:each_vector>
                const ${v} total = read_${v.tag}(totals + (row * splits + earlier) * cols + col, count);
                ${carry.add(v, "sum[i]", "lost[i]", "total")}
            </%self:each_vector>
        }
% endif
        for (${index} step = split * span; step < min((split + 1) * span, steps); step++) {
            <%self:each_vector>
                const ${v} found = ${v.convert(x.read(v.width, "col", "count"), x.type)};
                ${carry.add(v, "sum[i]", "lost[i]", "found")}
% if epilogue:
                ${epilogue.statements(v.width, "col", "count", {"y": "sum[i]"})}
% endif
            </%self:each_vector>
        }
% if not epilogue:
        <%self:each_vector>
            write_${v.tag}(sum[i], totals + (row * splits + split) * cols + col, count);
        </%self:each_vector>
% endif
    }
}
<%def name="each_vector()">\
    for (int i = 0; i < held; i++) {
        const ${index} col = first_col + ${times("i", v.width)}, count = cols - col;
        ${caller.body()}\
    }\
</%def>\
