## Winograd's method in both axes of a 3 x 3 filter at stride 1, for a CPU. `scratch` lays out the private arrays.
<%page args="kernel, s, p, v, vectors, axes, x, epilogue, is_transposed,
             span, is_deep, is_ragged, scratch, prefetched"/>\
<%namespace name="window" file="/conv/window.mako"/>\
<%namespace name="steps" file="steps.mako"/>\
<%namespace name="panels" file="/pack/panels.mako"/>\
<%namespace name="transforms" file="side${str(context['s'].side)}.mako"/>\
${transforms.functions(v)}
// Winograd's F(${s.side} x ${s.side}, 3 x 3): \
${span} x ${span} products, one at each point, give a patch of ${s.side} x ${s.side} outputs.
// One work-item takes a block of patches and columns, and transforms all three operands as it goes.
//
//     for each block of channels      x ------> inputs[point][patch][channel]
//       for each panel of columns
//         for each line of points     filter -> taps[point][channel][column], ${s.taps}
//           for each point            sums[point][patch][column] += inputs * taps, ${s.rows} patches at a time
//         after the last channel      sums ---> outputs, through the epilogue
${kernel.signature} {
    ${kernel.pointers}

    ${steps.own_block()}\
    const int block_patches = last_patch - first_patch;
    const long tap_stride = (long)channels * ${p.panel};
    const float inner_points[] = {${transforms.points()}};
    ${v} inputs[${span * span * scratch.input_step}] __attribute__((aligned(64)));
% if s.taps == "kept":
    ${v} taps[${span * scratch.tap_step}] __attribute__((aligned(64)));
% endif
    ${v} all_sums[${scratch.panels * span * span * scratch.sum_step}] __attribute__((aligned(64)));

    for (int begin = 0; begin < channels; begin += ${s.block_depth}) {
        const int depth = min(${s.block_depth}, (channels - begin + ${v.width - 1}) & -${v.width});
        for (int patch = 0; patch < block_patches; patch++) {
            ${locate("min(first_patch + patch, patches - 1)")}\
            ${transform_patch()}\
        }
        for (int panel = first_col; panel < last_col; panel += ${p.panel}) {
            const int column = batch * w_columns + panel;
            global const ${p.stored.stored} *filter = ${panels.column(p, "column")};
% if scratch.panels > 1:
            ${v} *sums = all_sums + (panel - first_col) / ${p.panel} * ${span * span * scratch.sum_step};
% else:
            ${v} *sums = all_sums;
% endif
% if s.prefetch:
            const bool is_last = panel + ${p.panel} == last_col;
            const int next = batch * w_columns + (is_last ? first_col : panel + ${p.panel});
            global const ${p.stored.stored} *coming = ${panels.column(p, "next")};
            coming += (long)(begin + is_last * ${s.block_depth}) * ${p.panel};
% endif
            #pragma nounroll
            for (int line = 0; line < ${span}; line++) {
% if s.taps == "fresh":
                ${multiply_line()}\
% else:
                ${each_kind_of_line(keep_taps)}\
                #pragma nounroll
                for (int point = 0; point < ${span}; point++) {
    % if s.prefetch:
                    ${prefetch_taps()}\
    % endif
                    ${multiply()}\
                }
% endif
            }
            if (begin + ${s.block_depth} < channels) continue;
            for (int patch = 0; patch < min(block_patches, patches - first_patch); patch++) {
                ${locate("first_patch + patch")}\
                #pragma nounroll
                for (int col = panel; col < min(panel + ${p.panel}, N); col += ${v.width}) {
                    ${finish()}\
                }
            }
        }
    }
}
<%def name="locate(patch)">\
    const int number = ${patch};
    ${window.digits("number", ["image", "patch_h", "patch_w"], ["patches_h", "patches_w"])}\
    const int out_h = patch_h * ${s.side}, out_w = patch_w * ${s.side};
    const int in_h = out_h - before_h, in_w = out_w - before_w;
</%def>\
<%def name="transform_patch()">\
    ${v} *to = ${plus("inputs", times(over("patch", s.rows), s.rows * s.block_depth // v.width),
                      modulo("patch", s.rows))};
    for (int channel = begin; channel < begin + depth; channel += ${v.width}, to += ${s.rows}) {
        ${v} halfway[${span}][${span}];
        #pragma nounroll
        for (int i = 0; i < ${span}; i++) {
            ${v} cells[${span}] = {${", ".join(["0"] * span)}};
% if x.is_unit("w") and not x.is_unit("channel") and span <= v.width:
            if (${window.is_inside(axes[0], "in_h + i")} && in_w >= 0) {
                ${read_transposed()}\
            } else
% endif
            if (${window.is_inside(axes[0], "in_h + i")}) {
                global const ${x.type.stored} *first = ${x.at(h="in_h + i", w="in_w")};
% for j in range(span):
                if (${window.is_inside(axes[1], plus("in_w", j))}) cells[${j}] = ${cell(j)};
% endfor
            }
            transform_inputs(cells, &halfway[0][i], ${span});
        }
        #pragma nounroll
        for (int j = 0; j < ${span}; j++) {
            transform_inputs(halfway[j], to + j * ${scratch.input_step}, ${span * scratch.input_step});
        }
    }
</%def>\
<%def name="cell(j)" filter="trim" buffered="True">
${x.read_at(plus("first", x.offset("w", j)), v.width, "channel", "channels - channel" if is_ragged else None)}
</%def>\
## With channels first, each channel's cells of a line are one load.
<%def name="read_transposed()">\
    ${v} square[${v.width}];
    #pragma unroll
    for (int lane = 0; lane < ${v.width}; lane++) {
% if is_ragged:
        const int count = channel + lane >= channels ? 0 : min(${span}, size_w - in_w);
% else:
        const int count = min(${span}, size_w - in_w);
% endif
        square[lane] = ${x.read(v.width, "w", "count", h="in_h + i", w="in_w", channel="channel + lane")};
    }
    transpose_block_${v.tag}(square);
    #pragma unroll
    for (int j = 0; j < ${span}; j++) cells[j] = square[j];
</%def>\
<%def name="each_kind_of_line(body)">\
    if (line == 0 || line == ${span - 1}) {
        ${body(is_inner=False)}\
    } else {
        const float at = inner_points[line - 1];
        ${body(is_inner=True)}\
    }
</%def>\
## Evaluates the filter of channel `c` down its columns at the point `line`, then along that line at every point.
<%def name="transform_filter(is_inner, to, step)">\
    const long k = ${"min(begin + c, channels - 1)" if is_ragged else "begin + c"};
    global const ${p.stored.stored} *g = filter + k * ${p.panel} + ${times("n", v.width)};
% if not is_inner:
    g += (line ? 6 : 0) * tap_stride;
% endif
    transform_taps(
% for j in range(3):
        ${f"{tap(j)} + at * ({tap(3 + j)} + at * {tap(6 + j)})" if is_inner else tap(j)},
% endfor
        ${to}, ${step});
</%def>\
<%def name="tap(number)" filter="trim" buffered="True">
${p.stored.vector(v.width).load(plus("g", times(number, "tap_stride")))}
</%def>\
<%def name="keep_taps(is_inner)">\
    for (int c = 0; c < depth; c++) {
        #pragma unroll
        for (int n = 0; n < ${vectors}; n++) {
            ${transform_filter(is_inner, f"taps + c * {vectors} + n", scratch.tap_step)}\
        }
    }
</%def>\
## With few patches, the sums of a whole line of points fit the registers, and a tap is used as soon as it is made.
<%def name="multiply_line()">\
    for (int patch = 0; patch < block_patches; patch += ${s.rows}) {
        #pragma nounroll
        for (int n = 0; n < ${vectors}; n++) {
            const float *points = (const float *)(inputs + line * ${span * scratch.input_step});
            ${v} *total = sums + line * ${span * scratch.sum_step} + patch * ${vectors} + n;
% if s.prefetch:
            // Each pass asks for one of the nine taps of the next panel.
            global const ${p.stored.stored} *wanted = coming + min(line * ${vectors} + n, 8) * tap_stride;
% endif
% for point in range(span):
            ${v} ${", ".join(f"sum{point}_{r} = 0" for r in range(s.rows))};
% endfor
            ${each_kind_of_line(use_taps)}\
% for point in range(span):
    % for r, at in enumerate(range(point * scratch.sum_step, point * scratch.sum_step + s.rows * vectors, vectors)):
            total[${at}] = (begin ? total[${at}] : 0) + sum${point}_${r};
    % endfor
% endfor
        }
    }
</%def>\
<%def name="use_taps(is_inner)">\
    const float *left = points + patch * ${s.block_depth};
    #pragma nounroll
    for (int c = 0; c < depth; c++, left += c % ${v.width} ? 1 : ${(s.rows - 1) * v.width + 1}) {
        ${v} taps[${span}];
        ${transform_filter(is_inner, "taps", 1)}\
% for at in range(0, p.panel * s.prefetch, 64 // p.stored.size):
        prefetch_${p.stored.tag}x1(${plus("wanted", times("c", p.panel), at)});
% endfor
% for point in range(span):
    % for r in range(s.rows):
        sum${point}_${r} += left[${(point * scratch.input_step + r) * v.width}] * taps[${point}];
    % endfor
% endfor
    }
</%def>\
## Each point asks for its share of the next panel's filter, which a large filter has in a far cache.
<%def name="prefetch_taps()">\
    for (int tap = 0; tap < 9; tap++) {
% for at in range(0, prefetched, 64 // p.stored.size):
        prefetch_${p.stored.tag}x1(${plus("coming + tap * tap_stride", at)});
% endfor
    }
    coming += ${prefetched};
</%def>\
<%def name="multiply()">\
    const int place = line * ${span} + point;
    for (int patch = 0; patch < block_patches; patch += ${s.rows}) {
        const float *left = (const float *)(inputs + place * ${scratch.input_step}) + patch * ${s.block_depth};
        const ${v} *right = taps + point * ${scratch.tap_step};
        ${v} *total = sums + place * ${scratch.sum_step} + patch * ${vectors};
        ${steps.declare_sums()}\
        #pragma nounroll
        for (int c = 0; c < depth; c += ${v.width}, left += ${s.rows * v.width}, right += ${v.width * vectors}) {
            #pragma unroll
            for (int lane = 0; lane < ${v.width}; lane++) {
% for r in range(s.rows):
    % for n in range(vectors):
                sum${r}_${n} += left[${plus("lane", r * v.width)}] * right[${plus(times("lane", vectors), n)}];
    % endfor
% endfor
            }
        }
        ${steps.keep_sums(is_deep)}\
    }
</%def>\
<%def name="finish()">\
    const ${v} *total = sums + patch * ${vectors} + ${over("col - panel", v.width)};
    ${v} halfway[${s.side}][${span}], outputs[${s.side}][${s.side}], poison = 0;
    #pragma unroll
    for (int j = 0; j < ${span}; j++) {
        transform_sums(total + j * ${scratch.sum_step}, ${span * scratch.sum_step}, &halfway[0][j], ${span});
    }
    #pragma unroll
    for (int i = 0; i < ${s.side}; i++) {
        transform_sums(halfway[i], 1, outputs[i], 1);
        poison += ${" + ".join(f"outputs[i][{j}]" for j in range(s.side))};
    }
    const int lines = min(${s.side}, outputs_h - out_h), cells = min(${s.side}, outputs_w - out_w);
    if (lane_sum_${v.tag}(poison * 0.0f) != 0) {
        #pragma nounroll
        for (int cell = 0; cell < ${s.side * s.side}; cell++) {
            ${steps.direct_sum("filter + (col - panel)", h=f"cell / {s.side}", w=f"cell % {s.side}")}\
            outputs[cell / ${s.side}][cell % ${s.side}] = sum;
        }
    }
    #pragma nounroll
    for (int i = 0; i < lines; i++) {
% if is_transposed:
        ${steps.finish_transposed("outputs[i]", s.side, h="out_h + i", w="out_w")}\
% else:
        #pragma nounroll
        for (int j = 0; j < cells; j++) {
            const ${v} y = outputs[i][j];
            ${epilogue.statements(v.width, "col", "N - col", {"y": "y"}, h="out_h + i", w="out_w + j")}
        }
% endif
    }
</%def>\
