## The windows of a convolution as columns: a column is an output pixel, and a line's cells are adjacent in memory.
<%page args="w"/>
<%namespace name="window" file="/conv/window.mako"/>

<%def name="functions(tile)">${window.read_inside(w.image, tile.piece, w.axes[-1].stride)}</%def>

<%def name="stage(tile)">\
    const int filled = min(end, length), pixels = min(${tile.width}, N - col);
    // The vector takes a run of lanes from each line of the output that it meets. The first clears the others.
    for (int lane = 0, run; lane < pixels; lane += run) {
        ${window.digits("col + lane", ["out_image", *(f"out_{axis.name}" for axis in w.axes)],
                        [f"outputs_{axis.name}" for axis in w.axes])}\
        run = min(outputs_w - out_w, pixels - lane);
        ${_stage_run(tile, tile.piece.of(i32), w.axes[:-1], w.axes[-1])}\
    }
    for (int k = pixels > 0 ? max(begin, filled) : begin; k < end; k++) strip[${times("k - begin", tile.vectors)}] = 0;\
</%def>

<%def name="_stage_run(tile, ints, others, along)">\
% for axis in others:
    const int in_${axis.name} = ${window.corner(axis, f"out_{axis.name}")};
% endfor
    const int in_w = ${window.corner(along, "out_w - lane")};
    const ${ints} lanes = ${ints.lane_numbers};
    const ${ints} own = (lanes >= lane) & (lanes < lane + run);
    global const ${w.image.type.stored} *corner = \
${w.image.at(image="out_image", channel=0, **{axis.name: f"in_{axis.name}" for axis in w.axes})};
    #pragma nounroll
    for (int tap = 0; tap < taps; tap++) {
        ${window.tap_cells(w.axes, "tap")}\
        const int first = ${_channels_before("begin")}, count = min(channels, ${_channels_before("filled")}) - first;
        const uint length_w = \
${" && ".join(window.is_inside(axis, f"in_{axis.name} + tap_{axis.name}") for axis in others) or "true"} ? size_w : 0;
        const ${ints} wanted = own & (as_${ints.unsigned}(in_w + tap_w + ${times("lanes", along.stride)}) < length_w);
        const ${tile.piece.mask} inside = ${tile.piece.mask.convert("wanted", i32)};
        global const ${w.image.type.stored} *cells = ${plus(
            "corner", *(w.image.offset(a.name, f"tap_{a.name}") for a in w.axes), w.image.offset("channel", "first")
        )};
        const int k = tap * tap_step + ${times("first", w.channel_step)};
        ${tile.piece} *to = strip + ${times("k - begin", tile.vectors)};
        // Each channel is a stream of its own: too many for a CPU to foresee.
        const int ahead = ${times(plus(2 * along.stride, modulo("tap_w", along.stride)), tile.width)};
        const long start = cells - image, stop = ${plus("start", w.image.offset("channel", "(long)count - 1"))};
        if (min(start, stop) < image_low || max(start, stop) > image_high - ${tile.width * along.stride}) {
            ${_each_channel(tile)} {
                *to = read_inside(cells, inside, lane ? *to : ${tile.piece.constant(0)}, image, image_low, image_high);
            }
        } else if (lane) {
            ${_each_channel(tile)} *to = inside ? ${window.line(w.image, tile.piece, "cells", along.stride)} : *to;
        } else {
            ${_each_channel(tile)} {
                prefetch_${w.image.type.tag}x1(cells + ahead);
                *to = inside ? ${window.line(w.image, tile.piece, "cells", along.stride)} : ${tile.piece.constant(0)};
            }
        }
    }
</%def>

<%def name="_each_channel(tile)" filter="trim" buffered="True">
#pragma nounroll
for (int i = 0; i < count; i++, to += ${w.channel_step * tile.vectors}, cells += ${w.image.stride("channel")})
</%def>

## How many channels of this tap come before `k`.
<%def name="_channels_before(k)" filter="trim" buffered="True">
${over(plus(f"max({k} - tap * tap_step, 0)", w.channel_step - 1), w.channel_step)}
</%def>
