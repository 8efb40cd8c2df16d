## Packs the taps of some phases from `source`, whose spatial axes are `names`: into the panels `p`, if there are any,
## and else into the depthwise layout. A row is one channel of one group.
<%page args="kernel, source, v, names, p"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="panels" file="/pack/panels.mako"/>\
// Packs a filter, rotated and with its inputs and outputs exchanged. Padding gets zeros.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int batch = row / channels, channel = row % channels;
        global const ${source.type.stored} *last_tap = ${source.at(col=0)} + start;
% if p:
        const int column = batch * w_columns + col;
        global ${p.stored.stored} *packed = ${panels.column(p, "column", "")};
% endif
        long k = channel;
% for name in names:
        for (int tap_${name} = 0; tap_${name} < taps_${name}; tap_${name}++)
% endfor
        {
            global const ${source.type.stored} *tap = last_tap + ${plus(*(f"tap_{n} * step_{n}" for n in names))};
            const ${v} weights = N - col >= ${v.width}
                ? ${source.read_from("tap", v.width, "col", "col")}
                : ${source.read_from("tap", v.width, "col", "col", "N - col")};
% if p:
            ${v.store("weights", f"packed + k * {p.panel}")};
% else:
            write_${v.tag}(weights, w + k * N + col, N - col);
% endif
            k += channels;
        }
% if p:
        if (channel == 0) {
            for (; k < 4 * w_quads; k++) ${v.store(v.constant(0), f"packed + k * {p.panel}")};
        }
% endif
    </%stream:each_vector>
}
