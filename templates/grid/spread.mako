## A row of the stream is a `block` of channels of one image, and one work-item takes all of it.
<%page args="kernel, sampler, dx, dy, v"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="taps" file="taps.mako"/>\
// Adds the gradient of each sample to the cells of its taps.
${kernel.signature} {
    ${kernel.pointers}

    ${taps.declare()}
    <%stream:each_vector args="count">\
        const int image = row / blocks, first_channel = row % blocks * block;
        ${taps.find(count)}\
        for (int channel = first_channel; channel < min(first_channel + block, channels); channel++) {
            global ${v.scalar.c} *plane = ${dx.at()};
            const ${v} gradient = ${v.convert(dy.read(v.width, "point", count), dy.type)};
            <%taps:each_tap>\
                ${v.scalar.c} terms[${v.width}];
                ${v.vstore("(is_inside[slot][tap] ? weights[slot][tap] * gradient : 0)", "terms")};
                for (int lane = 0; lane < ${count or v.width}; lane++) plane[offsets[slot][tap][lane]] += terms[lane];
            </%taps:each_tap>
        }\
    </%stream:each_vector>
}
