## Reads rows of a table: packed in the layout `p`, with a `width` of 4, or else the plain `table`.
## Without `ids` it takes every row in order.
<%page args="kernel, p, table, ids, checked, fusion, v, width"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="panels" file="panels.mako"/>\
% if p:
${panels.row_readers(p)}
% endif
// Copies rows of a table, dequantized if it is packed. An id outside the table reads row 0 and gives NaN.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector for_each_row="${find_row()}" args="count">\
% if p:
        const ${v} found = ${panels.row_quad(p, "n", "(int)col")};
% else:
        const ${v} found = ${table.read(width, "col", count, row="n")};
% endif
        const ${v} y = id < N ? found : (${v})NAN;
        ${fusion.statements(width, "col", count, {"y": "y"})}\
    </%stream:each_vector>
}
<%def name="find_row()" buffered="True">\
    const ulong id = ${ids.read(1, "row") if ids else "row"};
    const long n = id < N ? id : 0;
% if checked:
    if (id >= N) *bad_id = 1;
% endif
</%def>\
