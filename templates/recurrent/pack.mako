## A row of the stream is one k of one panel.
<%page args="kernel, weight, v"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
// Lays a weight [K, N] out in panels of `cols` columns. The last is filled up with zeros.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int depth = row % K, first = row / K * cols + col;
        const ${v} values = first < N ? ${weight.read_from(weight.at(col=0), v.width, "col", "first", "N - first")} : 0;
        ${v.store("values", "panels + (long)row * cols + col")};\
    </%stream:each_vector>
}
