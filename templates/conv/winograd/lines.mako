## Winograd's method along the last of the `axes`, which is `last` and undilated, for a CPU. `lines` are the others.
<%page args="kernel, s, p, v, vectors, axes, x, epilogue, is_transposed,
             lines, last, span, matrices, piece, joins_phases, panels, waiting"/>\
<%namespace name="window" file="/conv/window.mako"/>\
<%namespace name="steps" file="steps.mako"/>\
<%namespace name="packed" file="/pack/panels.mako"/>\
% if joins_phases:
// The lanes from `first` to before `last` of the vector at `p`. The others are zero.
INLINE ${piece} read_between(global const ${x.type.stored} *p, int first, int last) {
    if (first <= 0) return ${x.read_at("p", piece.width, "channel", "last")};
    float lanes[${piece.width}] = {0};
    #pragma nounroll
    for (int i = first; i < last; i++) lanes[i] = ${x.read_at("p + i", 1, "channel")};
    return ${piece.vload("lanes")};
}

% endif
// Winograd's F(${s.side}, ${span + 1 - s.side}) along a line: \
${span} products, one at each point, give a patch of ${s.side} outputs.
// K counts the filter's lines, the phases of the stride, then the channels.
// One work-item takes a block of patches and columns.
//
//     for each block of K             filter -> taps[panel][point][k][column]
//       for each ${f"{s.rows} patches".ljust(23)}x ------> inputs[point][patch][k]
//         for each panel and point    sums[point][patch][column] += inputs * taps, in registers
//         after the last k            sums ---> outputs, through the epilogue
${kernel.signature} {
    ${kernel.pointers}

    ${steps.own_block()}\
    float inputs[${span}][${s.rows}][${s.block_depth + piece.width}] __attribute__((aligned(64)));
    ${v} taps[${panels}][${span}][${s.block_depth}][${vectors}] __attribute__((aligned(64)));
    ${v} sums[${max(1, waiting)}][${span}][${s.rows}][${vectors}] __attribute__((aligned(64)));

    for (int begin = 0; begin < K; begin += ${s.block_depth}) {
        const int depth = min(${s.block_depth}, K - begin);
        for (int panel = 0, first = first_col; first < last_col; panel++, first += ${p.panel}) {
            ${transform_filter()}\
        }
        for (int patch = first_patch${", tile = 0" if waiting else ""}; patch < last_patch; patch += ${s.rows}) {
            const int live = min(${s.rows}, patches - patch);
            <%self:each_stretch>${transform_inputs()}</%self:each_stretch>
            for (int panel = 0, first = first_col; first < last_col; panel++, first += ${p.panel}) {
                const int kept = ${"tile++" if waiting else "0"};
                #pragma nounroll
                for (int point = 0; point < ${span}; point++) {
                    ${multiply()}\
                }
                if (begin + depth < K) continue;
                ${finish()}\
            }
        }
    }
}
## Runs its body for `count` of the live patches from `r` on, which lie side by side in one line.
<%def name="each_stretch(most=None)">\
    for (int r = 0, count; r < live; r += count) {
        const int number = patch + r;
        ${window.digits("number", ["image", *(f"out_{axis.name}" for axis in lines), "patch_w"],
                        [*(f"outputs_{axis.name}" for axis in lines), "patches_w"])}\
        const int out_w = patch_w * ${s.side};
% for axis in axes:
        const int in_${axis.name} = ${window.corner(axis, f"out_{axis.name}")};
% endfor
        count = min(${f"min(live - r, {most})" if most else "live - r"}, patches_w - patch_w);
        ${caller.body()}\
    }\
</%def>\
<%def name="find(k)">\
    const int line = ${window.divide(k, "run")}, along = ${k} - line * run;
    const int phase = ${window.divide("along", "channels") if last.stride > 1 else 0};
    const int channel = along - phase * channels;
</%def>\
<%def name="combined(weights, name)" filter="trim" buffered="True">
${plus(*(times(1 if weight == 1 else f32.literal(weight), name.format(i))
         for i, weight in enumerate(weights) if weight))}
</%def>\
<%def name="transform_filter()">\
    const int column = batch * w_columns + first;
    global const ${p.stored.stored} *filter = ${packed.column(p, "column")};
    for (int k = 0; k < depth; k++) {
        ${find("begin + k")}\
        const long tap = line * ${last.taps} + phase;
        global const ${p.stored.stored} *g = filter + (tap * channels + channel) * ${p.panel};
        #pragma unroll
        for (int n = 0; n < ${vectors}; n++) {
% for j, tap in enumerate(range(0, last.taps, last.stride)):
    % if tap + last.stride > last.taps:
            const ${v} g${j} = phase >= ${last.taps - tap} ? ${v.constant(0)} : ${weights_of(tap)};
    % else:
            const ${v} g${j} = ${weights_of(tap)};
    % endif
% endfor
% for point, weights in enumerate(matrices.taps):
            taps[panel][${point}][k][n] = ${combined(weights, "g{}")};
% endfor
        }
    }
</%def>\
<%def name="weights_of(tap)" filter="trim" buffered="True">
${p.stored.vector(v.width).load(plus("g", times("(long)channels", tap * p.panel), times("n", v.width)))}
</%def>\
## A piece's spare lanes are overwritten by the next piece.
<%def name="transform_inputs()">\
    for (int k = 0, lanes; k < depth; k += lanes) {
        ${find("begin + k")}\
        ${window.tap_cells(lines, "line")}\
% for axis in lines:
        const int cell_${axis.name} = in_${axis.name} + tap_${axis.name};
% endfor
        const bool is_inside = ${" && ".join(window.is_inside(axis, f"cell_{axis.name}") for axis in lines) or "true"};
        global const ${x.type.stored} *cells = ${x.at(w="in_w + phase", **{a.name: f"cell_{a.name}" for a in lines})};
        lanes = min(min(${piece.width}, depth - k), ${"run - along" if joins_phases else "channels - channel"});
        #pragma nounroll
        for (int t = 0, w = in_w; t < count; t++, w += ${s.side * last.stride}) {
            ${piece} ${", ".join(f"d{j} = 0" for j in range(span))};
            if (is_inside && ${window.is_inside(last, "w", span * last.stride)}) {
% for j in range(span):
                d${j} = ${cell(j, "lanes")};
% endfor
            } else if (is_inside) {
% for j in range(span):
                ${edge_cell(j, j * last.stride)}\
% endfor
            }
% for point, weights in enumerate(matrices.inputs):
            ${piece.vstore(combined(weights, "d{}"), f"&inputs[{point}][r + t][k]")};
% endfor
            cells += ${x.offset("w", s.side * last.stride)};
        }
    }
</%def>\
<%def name="cell(j, lanes)" filter="trim" buffered="True">
${x.read_at(plus("cells", x.offset("w", j * last.stride)), piece.width, "channel", lanes)}
</%def>\
<%def name="edge_cell(j, offset)">\
% if joins_phases:
    d${j} = read_between(
        ${plus("cells", x.offset("w", offset))},
        clamp(${plus("-w", -offset)}, 0, ${last.stride}) * channels - along,
        min(lanes, clamp(${plus("size_w - w", -offset)}, 0, ${last.stride}) * channels - along));
% else:
    if (${window.is_inside(last, plus("w + phase", offset))}) d${j} = ${cell(j, "lanes")};
% endif
</%def>\
<%def name="multiply()">\
    const float *left = inputs[point][0];
    const ${v} *right = taps[panel][point][0];
    ${steps.declare_sums()}\
    #pragma nounroll
    for (int k = 0; k < depth; k++, left++, right += ${vectors}) {
% for r in range(s.rows):
        ${" ".join(f"sum{r}_{n} += left[{r * (s.block_depth + piece.width)}] * right[{n}];" for n in range(vectors))}
% endfor
    }
    ${v} *total = sums[kept][point][0];
    ${steps.keep_sums(waiting > 0)}\
</%def>\
<%def name="finish()">\
    #pragma nounroll
    for (int n = 0, col = first; n < ${vectors} && col < N; n++, col += ${v.width}) {
        ${v} outputs[${s.rows * s.side + v.width * is_transposed}], poison = 0;
        for (int r = 0; r < live; r++) {
            const ${v} ${", ".join(f"m{point} = sums[kept][{point}][r][n]" for point in range(span))};
            ${v} *own = outputs + r * ${s.side};
% for j, weights in enumerate(matrices.sums):
            own[${j}] = ${combined(weights, "m{}")};
% endfor
            poison += ${" + ".join(f"own[{j}]" for j in range(s.side))};
        }
        if (lane_sum_${v.tag}(poison * 0.0f) != 0) {
            const int column = batch * w_columns + col;
            <%self:each_stretch>\
                #pragma nounroll
                for (int cell = 0; cell < count * ${s.side}; cell++) {
                    ${steps.direct_sum(packed.column(p, "column"), w=times("cell", last.stride))}\
                    outputs[r * ${s.side} + cell] = sum;
                }
            </%self:each_stretch>
        }
        <%self:each_stretch most="${v.width // s.side * is_transposed}">\
            const int cells = min(count * ${s.side}, outputs_w - out_w);
% if is_transposed:
            ${steps.finish_transposed(f"outputs + r * {s.side}", v.width, **{a.name: f"out_{a.name}" for a in axes})}\
% else:
            for (int cell = 0; cell < cells; cell++) {
                const ${v} y = outputs[r * ${s.side} + cell];
                ${epilogue.statements(v.width, "col", "N - col", {"y": "y"}, w="out_w + cell",
                                      **{axis.name: f"out_{axis.name}" for axis in lines})}
            }
% endif
        </%self:each_stretch>
    }
</%def>\
