## The windows of a convolution as rows: a row is an output pixel, and k counts taps, then channels.
## No such matrix exists in memory. The defs are those that strided.mako describes.
<%namespace name="window" file="/conv/window.mako"/>

<%def name="functions()"></%def>

<%def name="locate(t)">\
% for r in range(t.rows):
    ${_locate(r, t.row(r))}\
% endfor
</%def>

<%def name="_locate(r, pixel)">\
    const int pixel${r} = ${pixel};
    ${window.digits(f"pixel{r}", [f"image{r}", *(f"out_{axis.name}{r}" for axis in a.axes)], [f"outputs_{axis.name}" for axis in a.axes])}\
    const int ${", ".join(f"in_{axis.name}{r} = {window.corner(axis, f'out_{axis.name}{r}')}" for axis in a.axes)};
    global const ${a.x.type.stored} *corner${r} = ${a.x.at(image=f"image{r}", channel=0, **{axis.name: f"in_{axis.name}{r}" for axis in a.axes})};
</%def>

## A tile `is_indexed` if its windows lie on one line and none touches the padding. Then each k is at one offset from
## all their corners, so `index` tables those, and the hot loop reads the input where it lies.
<%def name="locate_indexed(t)">\
    ${_locate("", "row")}\
    const bool is_indexed = out_w + ${t.rows} <= outputs_w
        && ${" && ".join(window.is_inside(axis, f"in_{axis.name}", axis.reach + (t.rows - 1) * axis.stride * (axis.name == "w")) for axis in a.axes)};
</%def>

<%def name="index(t)">\
    for (int k = begin; k <= end; k++) {
        ${_find("k", "")}\
        offsets[k - begin] = ${_offset(a.axes)};
    }\
</%def>

<%def name="indexed(t, r, j)" filter="trim" buffered="True">${_read(t, 1, f"corner + {a.x.offset('w', r * a.axes[-1].stride)} + offset")}</%def>

<%def name="fetch(t)">\
% if a.has_whole_quads:
    ${_find("k", "")}\
    % for r in range(t.rows):
    const ${t.accumulator.vector(4)} quad${r} = ${_sees(r, a.axes)} ? ${_read(t, 4, f"corner{r} + {_offset(a.axes)}")} : ${t.accumulator.vector(4).constant(0)};
    % endfor
% else:
    % for j in range(4):
    ${_find(f"min(k + {j}, length - 1)", f"_{j}")}\
    % endfor
    % for r in range(t.rows):
    const ${t.accumulator.vector(4)} quad${r} = (${t.accumulator.vector(4)})(
        % for j in range(4):
        k + ${j} < length && ${_sees(r, a.axes, f"_{j}")} ? ${_read(t, 1, f"corner{r} + {_offset(a.axes, f'_{j}')}")} : 0${"," * (j < 3)}
        % endfor
    );
    % endfor
% endif
</%def>

<%def name="piece(t, r, j)" filter="trim" buffered="True">quad${r}.s${j}</%def>

<%def name="stage(t, row_step, k_step)">\
    const int filled = min(end, length);
% if row_step == 1:
    ${_stage_across_rows(t, t.accumulator.vector(k_step), a.axes[-1].stride)}\
% else:
    ${_stage_along_runs(t, row_step, a.axes[:-1] if a.joins_taps else a.axes, t.width if a.x.is_unit("channel") else 1)}\
% endif
    for (int k = max(begin, filled); k < end; k++) {
        for (int r = 0; r < ${t.rows}; r++) lhs_tile[r * ${row_step} + (k - begin) * ${k_step}] = 0;
    }\
</%def>

## K is a sequence of runs, each with one stride in memory: the channels of a tap, or of a whole line of taps.
<%def name="_stage_along_runs(t, row_step, run_axes, width)">\
    const bool is_interior = ${" && ".join(window.is_inside(axis, f"in_{axis.name}{r}", axis.reach) for r in range(t.rows) for axis in a.axes)};
    for (int k = begin, count; k < filled; k += count) {
        const int tap = ${window.divide("k", "run")}, channel = k - tap * run;
        ${window.tap_cells(run_axes, "tap")}\
        const long offset = ${_offset(run_axes)};
        ${t.accumulator.c} *to = lhs_tile + (k - begin);
        count = min(run - channel, filled - k);
        if (is_interior && count >= ${width}) {
            for (int next = 0; next < count; next += ${width}) {
                const int i = min(next, count - ${width});
% for r in range(t.rows):
                ${_copy(t, width, f"corner{r} + offset", f"to + {r * row_step}")}
% endfor
            }
            continue;
        }
        global const ${a.x.type.stored} *const corners[] = {${", ".join(f"corner{r}" for r in range(t.rows))}};
% for axis in a.axes:
        const int in_${axis.name}[] = {${", ".join(f"in_{axis.name}{r}" for r in range(t.rows))}};
% endfor
        #pragma nounroll
        for (int r = 0; r < ${t.rows}; r++, to += ${row_step}) {
            // The part of the run from `first` to `last` is not padding.
% if a.joins_taps:
            const int first = max(0, clamp(-in_w[r], 0, ${a.axes[-1].taps}) * channels - channel);
            const int last = ${_sees("[r]", run_axes)} ? min(count, clamp(size_w - in_w[r], 0, ${a.axes[-1].taps}) * channels - channel) : 0;
% else:
            const int first = 0, last = ${_sees("[r]", run_axes)} ? count : 0;
% endif
            if (last - first < count) {
                for (int i = 0; i < count; i += ${t.width}) ${t.result.vstore(t.result.constant(0), "to + i")};
            }
            int i = first;
% if width > 1:
            for (; i <= last - ${width}; i += ${width}) ${_copy(t, width, "corners[r] + offset", "to")}
% endif
            #pragma nounroll
            for (; i < last; i++) ${_copy(t, 1, "corners[r] + offset", "to")}
        }
    }
</%def>

## With channels first, neighbouring rows are neighbours in memory, so one masked vector serves the whole tile.
<%def name="_stage_across_rows(t, vector, stride)">\
    const bool are_neighbours = ${" && ".join(f"corner{r} - corner0 == {r * stride}" for r in range(1, t.rows)) or "true"};
    // The masked lanes of every tap and channel must lie inside the array too.
    const bool is_vector = are_neighbours && corner0 - x >= corner_low && corner0 - x <= corner_high - ${vector.width * stride};
% for axis in a.axes:
    const ${vector.of(i32)} in_${axis.name} = ${vector.of(i32).join(f"in_{axis.name}{min(r, t.rows - 1)}" for r in range(vector.width))};
% endfor
    for (int k = begin, tap = ${window.divide("begin", "channels")}, channel = k - tap * channels; k < filled; tap++, channel = 0) {
        ${window.tap_cells(a.axes, "tap")}\
        const ${vector.mask} inside = ${vector.mask.convert(" & ".join(f"(as_{vector.of(u32)}(in_{axis.name} + tap_{axis.name}) < (uint)size_{axis.name})" for axis in a.axes), i32)};
        long offset = ${_offset(a.axes)};
        ${t.accumulator.c} *to = lhs_tile + (k - begin) * ${vector.width};
        const int count = min(channels - channel, filled - k);
        k += count;
        if (is_vector) {
            #pragma nounroll
            for (int i = 0; i < count; i++, to += ${vector.width}, offset += ${a.x.stride("channel")}) {
                ${vector.vstore(f"inside ? {vector.convert(window.every(vector.of(a.x.type), 'corner0 + offset', stride), a.x.type)} : {vector.constant(0)}", "to")};
            }
        } else {
            #pragma nounroll
            for (int i = 0; i < count; i++, to += ${vector.width}, offset += ${a.x.stride("channel")}) {
% for r in range(t.rows):
                to[${r}] = ${vector.lane("inside", r)} ? ${_read(t, 1, f"corner{r} + offset")} : 0;
% endfor
            }
        }
    }
</%def>

<%def name="_find(k, suffix)">\
    const int tap${suffix} = ${window.divide(k, "channels")}, channel${suffix} = ${k} - tap${suffix} * channels;
    ${window.tap_cells(a.axes, f"tap{suffix}", suffix)}\
</%def>

<%def name="_sees(r, axes, suffix='')" filter="trim" buffered="True">
${" && ".join(window.is_inside(axis, f"in_{axis.name}{r} + tap_{axis.name}{suffix}") for axis in axes) or "true"}
</%def>

<%def name="_offset(axes, suffix='')" filter="trim" buffered="True">
${" + ".join([*(a.x.offset(axis.name, f"tap_{axis.name}{suffix}") for axis in axes), a.x.offset("channel", f"channel{suffix}")])}
</%def>

<%def name="_read(t, width, pointer)" filter="trim" buffered="True">
${t.accumulator.vector(width).convert(a.x.read_at(pointer, width, "channel"), a.x.type)}
</%def>

<%def name="_copy(t, width, source, target)" filter="trim" buffered="True">
${t.accumulator.vector(width).vstore(_read(t, width, f"{source} + {a.x.offset('channel', 'i')}"), f"{target} + i")};
</%def>
