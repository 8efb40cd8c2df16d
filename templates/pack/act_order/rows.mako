## Copies `x` to `ordered`, both seen along row and depth. The stream's width is 1.
<%page args="kernel, x, ordered"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="panels" file="/pack/panels.mako"/>\
// Puts each row in the order of a packed weight's k. A gap in that order gives NaN.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int element = ${panels.order("col")};
        const ${x.type.c} value = ${x.read(1, "depth", depth="max(0, element)")};
        ${ordered.write("element < 0 ? NAN : value", 1, "depth", depth="col")}\
    </%stream:each_vector>
}
