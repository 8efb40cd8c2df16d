## A row of the stream is an image, and a column is a point.
<%page args="kernel, sampler, x, dy, epilogue, v"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="taps" file="taps.mako"/>\
// The gradient of each point of a grid. `dots` sums the samples' gradients times each tap's cells.
${kernel.signature} {
    ${kernel.pointers}

    ${taps.declare()}
    <%stream:each_vector args="count">\
        const int image = row;
        ${taps.find(count)}\
        ${v} dots[${sampler.taps}];
        <%taps:each_tap>dots[tap] = 0;</%taps:each_tap>
% if sampler.mode != "nearest":
        for (int channel = 0; channel < channels; channel++) {
            global const ${x.type.stored} *plane = ${x.at()};
            const ${v} gradient = ${v.convert(dy.read(v.width, "point", count), dy.type)};
            <%taps:each_tap>\
                ${taps.read_cell(x)}
                dots[tap] += gradient * cell;
            </%taps:each_tap>
        }
% endif
% for part, axis in enumerate(sampler.axes[::-1]):
        {
            ${v} y = 0;
            <%taps:each_tap>\
                y += dots[tap] * ${" * ".join(taps.of("slopes" if a == axis else "weights", a) for a in sampler.axes)};
            </%taps:each_tap>
            ${epilogue.statements(v.width, "point", count, {"y": "y"}, channel=part)}
        }
% endfor
    </%stream:each_vector>
}
