## A row of the stream is a `block` of channels of one image, and a column is a point. A work-item has `slots` vectors.
<%page args="kernel, x, epilogue, v, slots"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="taps" file="taps.mako"/>\
// Samples an image at the points of a grid. A work-item finds all its taps first, and then takes one channel at a
// time, since the same cell of many planes would crowd one set of the cache.
${kernel.signature} {
    ${kernel.pointers}

    ${taps.declare(slots)}
    {
        <%stream:each_vector for_each_row="const int image = row / blocks;" args="count">\
            ${taps.find(count)}\
            ${"slot++;" if slots > 1 else ""}\
        </%stream:each_vector>
    }
    for (int member = 0; member < block; member++) {
        slot = 0;
        <%stream:each_vector for_each_row="${find_plane()}" args="count">\
            if (channel < channels) {
                ${v} y = 0;
                <%taps:each_tap>\
                    ${taps.read_cell(x)}
                    y += weights[slot][tap] * cell;
                </%taps:each_tap>
                ${epilogue.statements(v.width, "point", count, {"y": "y"}, point="col")}
            }
            ${"slot++;" if slots > 1 else ""}\
        </%stream:each_vector>
    }
}
<%def name="find_plane()" buffered="True">\
    const int image = row / blocks, channel = row % blocks * block + member;
    global const ${x.type.stored} *plane = ${x.at()};
</%def>\
