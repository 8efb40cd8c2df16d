## Expressions whose operands lie in the result's order. Any others are gathered.
<%page args="kernel, fusion, width"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
// Computes expressions over broadcast operands in one pass, ${width} element(s) at a time.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        ${fusion.statements(width, "col", count)}\
    </%stream:each_vector>
}
