## The windows of a convolution over `x` as rows: a row is an output pixel, and k counts taps, then channels.
## No such matrix exists in memory. The defs are those that strided.mako describes.
<%page args="x, axes, joins_taps, has_whole_quads"/>
<%namespace name="window" file="/conv/window.mako"/>

<%def name="functions()"></%def>

<%def name="locate(tile)">\
% for r in range(tile.rows):
    ${_locate(r, tile.row(r))}\
% endfor
</%def>

<%def name="_locate(r, pixel)">\
    const int pixel${r} = ${pixel};
    ${window.digits(f"pixel{r}", [f"image{r}", *(f"out_{axis.name}{r}" for axis in axes)],
                    [f"outputs_{axis.name}" for axis in axes])}\
    const int ${", ".join(f"in_{axis.name}{r} = {window.corner(axis, f'out_{axis.name}{r}')}" for axis in axes)};
    global const ${x.type.stored} *corner${r} = \
${x.at(image=f"image{r}", channel=0, **{axis.name: f"in_{axis.name}{r}" for axis in axes})};
</%def>

## A tile `is_indexed` if its windows lie on one line and none touches the padding. Then each k is at one offset from
## all their corners, so `index` tables those, and the hot loop reads the input where it lies.
<%def name="locate_indexed(tile)">\
    ${_locate("", "row")}\
    const bool is_indexed = out_w + ${tile.rows} <= outputs_w
% for axis in axes[:-1]:
        && ${window.is_inside(axis, f"in_{axis.name}", axis.reach)}
% endfor
        && ${window.is_inside(axes[-1], "in_w", plus(axes[-1].reach, (tile.rows - 1) * axes[-1].stride))};
</%def>

<%def name="index(tile)">\
    for (int k = begin; k <= end; k++) {
        ${_find("k")}\
        offsets[k - begin] = ${_offset(axes)};
    }\
</%def>

<%def name="indexed(tile, r, j)" filter="trim" buffered="True">
${_read(tile, 1, plus("corner", x.offset("w", r * axes[-1].stride), "offset"))}
</%def>

<%def name="fetch(tile)">\
% if has_whole_quads:
    ${_fetch_quads(tile, tile.accumulator.vector(4))}\
% else:
    ${_fetch_pieces(tile, tile.accumulator.vector(4))}\
% endif
</%def>

<%def name="_fetch_quads(tile, quad)">\
    ${_find("k")}\
% for r in range(tile.rows):
    const ${quad} quad${r} = ${_sees(r, axes)}
        ? ${_read(tile, 4, plus(f"corner{r}", _offset(axes)))} : ${quad.constant(0)};
% endfor
</%def>

<%def name="_fetch_pieces(tile, quad)">\
% for j in range(4):
    const int k_${j} = min(${plus("k", j)}, length - 1);
    ${_find(f"k_{j}", f"_{j}")}\
% endfor
% for r in range(tile.rows):
    const ${quad} quad${r} = (${quad})(
    % for j in range(4):
        ${plus("k", j)} < length && ${_sees(r, axes, f"_{j}")}
            ? ${_read(tile, 1, plus(f"corner{r}", _offset(axes, f"_{j}")))} : 0${"," if j < 3 else ""}
    % endfor
    );
% endfor
</%def>

<%def name="piece(tile, r, j)" filter="trim" buffered="True">quad${r}.s${j}</%def>

<%def name="chunk(tile)">\
    ${_find("k")}\
    global const ${x.type.stored} *chunk = ${plus("corner0", _offset(axes))};
    const int chunk_length = ${_sees(0, axes)} ? length - k : 0;\
</%def>

<%def name="stage(tile, row_step, k_step)">\
    const int filled = min(end, length);
% if row_step == 1:
    ${_stage_across_rows(tile, tile.accumulator.vector(k_step), axes[-1].stride)}\
% else:
    ${_stage_runs(tile, row_step, axes[:-1] if joins_taps else axes, tile.width if x.is_unit("channel") else 1)}\
% endif
    for (int k = max(begin, filled); k < end; k++) {
        for (int r = 0; r < ${tile.rows}; r++) lhs_tile[${times("r", row_step)} + ${times("k - begin", k_step)}] = 0;
    }\
</%def>

## K is a sequence of runs, each with one stride in memory: the channels of a tap, or of a whole line of taps.
<%def name="_stage_runs(tile, row_step, run_axes, width)">\
    const bool is_interior = \
% for r in range(tile.rows):
${" && ".join(window.is_inside(axis, f"in_{axis.name}{r}", axis.reach) for axis in axes)}\
${";" if loop.last else " &&"}
% endfor
    for (int k = begin, count; k < filled; k += count) {
        const int tap = ${window.divide("k", "run")}, channel = k - tap * run;
        ${window.tap_cells(run_axes, "tap")}\
        const long offset = ${_offset(run_axes)};
        ${tile.accumulator.c} *to = lhs_tile + (k - begin);
        count = min(run - channel, filled - k);
        if (is_interior && count >= ${width}) {
            for (int next = 0; next < count; next += ${width}) {
                const int i = min(next, count - ${width});
% for r in range(tile.rows):
                ${_copy(tile, width, f"corner{r} + offset", plus("to", r * row_step))}
% endfor
            }
            continue;
        }
        global const ${x.type.stored} *const corners[] = {${", ".join(f"corner{r}" for r in range(tile.rows))}};
% for axis in axes:
        const int in_${axis.name}[] = {${", ".join(f"in_{axis.name}{r}" for r in range(tile.rows))}};
% endfor
        #pragma nounroll
        for (int r = 0; r < ${tile.rows}; r++, to += ${row_step}) {
            // The part of the run from `first` to `last` is not padding.
% if joins_taps:
            const int first = max(0, clamp(-in_w[r], 0, ${axes[-1].taps}) * channels - channel);
            const int last = ${_sees("[r]", run_axes)}
                ? min(count, clamp(size_w - in_w[r], 0, ${axes[-1].taps}) * channels - channel) : 0;
% else:
            const int first = 0, last = ${_sees("[r]", run_axes)} ? count : 0;
% endif
            if (last - first < count) {
                for (int i = 0; i < count; i += ${tile.width}) ${tile.result.vstore(tile.result.constant(0), "to + i")};
            }
            int i = first;
% if width > 1:
            for (; i <= last - ${width}; i += ${width}) ${_copy(tile, width, "corners[r] + offset", "to")}
% endif
            #pragma nounroll
            for (; i < last; i++) ${_copy(tile, 1, "corners[r] + offset", "to")}
        }
    }
</%def>

## With channels first, neighbouring rows are neighbours in memory, so one masked vector serves the whole tile.
<%def name="_stage_across_rows(tile, vector, stride)">\
    const bool are_neighbours = \
${" && ".join(f"corner{r} - corner0 == {r * stride}" for r in range(1, tile.rows)) or "true"};
    // The masked lanes of every tap and channel must lie inside the array too.
    const bool is_vector = are_neighbours
        && corner0 - x >= corner_low && corner0 - x <= corner_high - ${vector.width * stride};
% for axis in axes:
    const ${vector.of(i32)} in_${axis.name} = \
${vector.of(i32).join(f"in_{axis.name}{min(r, tile.rows - 1)}" for r in range(vector.width))};
% endfor
    int tap = ${window.divide("begin", "channels")};
    for (int k = begin, channel = k - tap * channels; k < filled; tap++, channel = 0) {
        ${window.tap_cells(axes, "tap")}\
        const ${vector.mask} inside = ${vector.mask.convert(" & ".join(_lanes_inside(vector, a) for a in axes), i32)};
        long offset = ${_offset(axes)};
        ${tile.accumulator.c} *to = lhs_tile + (k - begin) * ${vector.width};
        const int count = min(channels - channel, filled - k);
        k += count;
        if (is_vector) {
            #pragma nounroll
            for (int i = 0; i < count; i++, to += ${vector.width}, offset += ${x.stride("channel")}) {
                const ${vector} cells = ${window.line(x, vector, "corner0 + offset", stride)};
                ${vector.vstore(f"inside ? cells : {vector.constant(0)}", "to")};
            }
        } else {
            #pragma nounroll
            for (int i = 0; i < count; i++, to += ${vector.width}, offset += ${x.stride("channel")}) {
% for r in range(tile.rows):
                to[${r}] = ${vector.lane("inside", r)} ? ${_read(tile, 1, f"corner{r} + offset")} : 0;
% endfor
            }
        }
    }
</%def>

<%def name="_lanes_inside(vector, axis)" filter="trim" buffered="True">
(as_${vector.of(u32)}(in_${axis.name} + tap_${axis.name}) < (uint)size_${axis.name})
</%def>

<%def name="_find(k, suffix='')">\
    const int tap${suffix} = ${window.divide(k, "channels")}, channel${suffix} = ${k} - tap${suffix} * channels;
    ${window.tap_cells(axes, f"tap{suffix}", suffix)}\
</%def>

<%def name="_sees(r, along, suffix='')" filter="trim" buffered="True">
${" && ".join(window.is_inside(axis, f"in_{axis.name}{r} + tap_{axis.name}{suffix}") for axis in along) or "true"}
</%def>

<%def name="_offset(along, suffix='')" filter="trim" buffered="True">
${plus(*(x.offset(axis.name, f"tap_{axis.name}{suffix}") for axis in along), x.offset("channel", f"channel{suffix}"))}
</%def>

<%def name="_read(tile, width, pointer)" filter="trim" buffered="True">
${tile.accumulator.vector(width).convert(x.read_at(pointer, width, "channel"), x.type)}
</%def>

<%def name="_copy(tile, width, source, target)" filter="trim" buffered="True">
${tile.accumulator.vector(width).vstore(_read(tile, width, plus(source, x.offset("channel", "i"))), f"{target} + i")};
</%def>
