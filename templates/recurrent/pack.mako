## A row of the stream is a vector of the weight's columns, and a column of the stream is one k.
<%page args="kernel, weight, v"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
// Lays a weight [K, N] out in panels. The last is filled up with zeros.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector for_each_row="${find_columns()}" args="count">\
        const ${v} values = first < N ? \
${weight.read_from(weight.at(depth="col", col=0), v.width, "col", "first", "N - first")} : 0;
        ${v.store("values", "target + (long)col * panel")};\
    </%stream:each_vector>
}
<%def name="find_columns()" buffered="True">\
    const int first = ${times("row", v.width)};
    global float *target = panels + (long)(first - first % panel) * K + first % panel;
</%def>\
