<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="panels" file="panels.mako"/>\
${panels.row_readers(p) if p else ""}
// Copies rows of a table, dequantized if it is packed. An id outside the table reads row 0 and gives NaN.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const ulong id = ${ids.read(1, "row") if ids else "row"};
        const long n = id < N ? id : 0;
        const ${v} found = ${panels.row_quad(p, "n", "(int)col") if p else table.read(width, "col", count, row="n")};
        const ${v} y = id < N ? found : (${v})NAN;
        ${fusion.statements(width, "col", count, {"y": "y"})}\
    </%stream:each_vector>
}
