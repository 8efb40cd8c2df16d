## A row of the stream is a `block` of channels of one image, and a column is a point.
<%page args="kernel, sampler, x, epilogue, v"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="taps" file="taps.mako"/>\
// Samples an image at the points of a grid.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int image = row / blocks, first_channel = row % blocks * block;
        ${taps.find(count)}\
        for (int channel = first_channel; channel < min(first_channel + block, channels); channel++) {
            global const ${x.type.stored} *plane = ${x.at()};
            ${v} y = 0;
            <%taps:each_tap>\
                ${taps.read_cell(x)}
                y += weights[tap] * cell;
            </%taps:each_tap>
            ${epilogue.statements(v.width, "point", count, {"y": "y"})}
        }\
    </%stream:each_vector>
}
