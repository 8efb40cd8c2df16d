## A filter's gradient on a CPU. `s` is the config, and `method_file` says what a patch is: see direct.mako.
## A register tile is `rows` outputs, which divide the lanes of `v`, by `vectors` of channels.
## A patch meets the cells of `x` that `spans` would as a window, and `line_cells` hold a line of those for a block.
<%page args="kernel, method_file, s, v, rows, vectors, axes, spans, points, gradient_points, line_cells, x, dy,
             epilogue"/>\
<%namespace name="window" file="/conv/window.mako"/>\
<%namespace name="lines" file="/conv/lines.mako"/>\
<%namespace name="method" file="${context['method_file']}"/>\
${method.functions()}
// One work-item sums ${s.block_outputs} outputs by ${s.block_channels} channels of a filter's gradient.
//
//     for each ${s.block_patches} patches     x -> inputs[point][channel][patch], dy -> gradients[point][output][patch]
//       for each point        sums[point][output][channel] += gradients * inputs, ${rows} outputs at a time
//     sums -> taps, through the epilogue
${kernel.signature} {
    ${kernel.pointers}

    const long item = get_global_id(0);
    const int first_channel = item % across * ${s.block_channels};
    const int first_output = item / across % down * ${s.block_outputs};
    const int split = item / across / down % splits, batch = item / across / down / splits;
    const int own_channels = min(${s.block_channels}, channels - first_channel);
    const int own_outputs = min(${s.block_outputs}, outputs - first_output);
    const int first_patch = split * split_patches, last_patch = first_patch + min(split_patches, patches - first_patch);
    // The spare vector keeps the points off one cache set.
    ${v} inputs[${points}][${s.block_channels // v.width * s.block_patches + 1}];
    ${v} gradients[${gradient_points}][${s.block_outputs // v.width * s.block_patches + 1}];
    ${v} sums[${points}][${s.block_channels // v.width * s.block_outputs + 1}];

    for (int begin = first_patch; begin < last_patch; begin += ${s.block_patches}) {
        const int depth = min(${s.block_patches}, last_patch - begin);
        for (int patch = 0, count; patch < depth; patch += count) {
            ${method.locate("begin + patch")}\
            count = min(patches_w - patch_w, depth - patch);
            ${v} cells[${points // spans[-1].taps}][${line_cells}];
            ${take_inputs()}\
            ${take_gradients()}\
        }
        for (int point = 0; point < ${points}; point++) {
            for (int c = 0; c < own_channels; c += ${vectors * v.width}) {
                for (int o = 0; o < own_outputs; o += ${rows}) {
                    ${multiply()}\
                }
            }
        }
    }

    for (int o = 0; o < own_outputs; o++) {
        for (int c = 0; c < own_channels; c += ${v.width}) {
            const int output = first_output + o, channel = first_channel + c, lanes = own_channels - c;
            ${v} taps[${times(*(axis.taps for axis in axes))} + ${v.width}];
            ${method.finish(capture(in_panel, s.block_outputs, "o"))}\
            ${store(times(*(axis.taps for axis in axes)))}\
        }
    }
}
## Where the vector of channel c lies among panels that have `length` entries.
<%def name="in_panel(length, entry)">\
(c / ${vectors * v.width} * ${length} + ${entry}) * ${vectors} + c / ${v.width} % ${vectors}\
</%def>\
<%def name="take_inputs()">\
    for (int c = 0; c < own_channels || c % ${vectors * v.width}; c += ${v.width}) {
        const int channel = first_channel + c, lanes = own_channels - c;
        const int covered = ${times("count - 1", s.side * spans[-1].stride)} + ${spans[-1].reach};
        for (int line = 0; line < ${points // spans[-1].taps}; line++) {
            ${window.tap_cells(spans[:-1], "line")}\
            ${lines.hold(x, v, "cells[line]", "size", {axis.name: corner(axis) for axis in axes})}\
        }
        for (int i = 0; i < count; i++) {
            ${method.take_inputs(
                times("i", s.side * spans[-1].stride), capture(in_panel, s.block_patches, "patch + i")
            )}\
        }
    }
</%def>\
<%def name="corner(axis)" buffered="True">\
${plus(window.corner(axis, f"out_{axis.name}"), 0 if axis == axes[-1] else f"tap_{axis.name}")}\
</%def>\
<%def name="take_gradients()">\
    for (int o = 0; o < own_outputs; o += ${v.width}) {
        const int channel = first_output + o, lanes = own_outputs - o, covered = ${times("count", s.side)};
        for (int line = 0; line < ${s.side}; line++) {
            ${lines.hold(dy, v, "cells[line]", "outputs", {
                axis.name: plus(f"out_{axis.name}", 0 if axis == axes[-1] else "line") for axis in axes
            })}\
        }
        for (int i = 0; i < count; i++) {
            ${method.take_gradients(times("i", s.side), f"o / {v.width} * {s.block_patches} + patch + i")}\
        }
    }
</%def>\
<%def name="multiply()">\
    const ${v.one} *left = (const ${v.one} *)&gradients[${"point" if gradient_points > 1 else 0}]\
[o / ${v.width} * ${s.block_patches}] + o % ${v.width};
    const ${v} *right = &inputs[point][c / ${v.width} * ${s.block_patches}];
    ${v} *total = &sums[point][c / ${v.width} * ${s.block_outputs} + o * ${vectors}];
% for r in range(rows):
    ${v} ${", ".join(f"sum{r}_{n} = 0" for n in range(vectors))};
% endfor
    #pragma unroll 2
    for (int patch = 0; patch < depth; patch++, left += ${v.width}, right += ${vectors}) {
% for r in range(rows):
        ${" ".join(f"sum{r}_{n} += left[{r}] * right[{n}];" for n in range(vectors))}
% endfor
    }
    if (begin > first_patch) {
% for r in range(rows):
        ${" ".join(f"sum{r}_{n} += total[{r * vectors + n}];" for n in range(vectors))}
% endfor
    }
% for r in range(rows):
    ${" ".join(f"total[{r * vectors + n}] = sum{r}_{n};" for n in range(vectors))}
% endfor
</%def>\
## With channels first, a channel's taps are adjacent in the result, so they are transposed into one vector.
<%def name="store(count)">\
% if epilogue.sinks[0].is_unit("tap"):
    for (int tap = 0; tap < ${count}; tap += ${v.width}) {
        transpose_block_${v.tag}(taps + tap);
        #pragma nounroll
        for (int lane = 0; lane < min(${v.width}, lanes); lane++) {
            const ${v} y = taps[tap + lane];
            ${epilogue.statements(v.width, "tap", f"{count} - tap", {"y": "y"}, channel="channel + lane")}
        }
    }
% else:
    #pragma nounroll
    for (int tap = 0; tap < ${count}; tap++) {
        const ${v} y = taps[tap];
        ${epilogue.statements(v.width, "channel", "lanes", {"y": "y"})}
    }
% endif
</%def>\
