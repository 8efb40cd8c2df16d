## The transpose of im2col.mako's matrix: a row is a tap of a channel of `x`, and k counts the output's pixels.
## No such matrix exists in memory. The defs are those that strided.mako describes.
<%page args="x, axes, taps, has_channels_last"/>
<%namespace name="window" file="/conv/window.mako"/>

<%def name="functions()"></%def>

## A row's pointer is to its cell in a window whose corner is the first element of `x`.
<%def name="locate(tile)">\
% for r in range(tile.rows):
    const int place${r} = ${tile.row(r)};
    % if has_channels_last:
    const int tap${r} = ${window.divide(f"place{r}", "channels")}, channel${r} = place${r} - tap${r} * channels;
    % else:
    const int channel${r} = ${over(f"place{r}", taps)}, tap${r} = ${modulo(f"place{r}", taps)};
    % endif
    ${window.tap_cells(axes, f"tap{r}", r)}\
    global const ${x.type.stored} *row${r} = \
${x.at(image=0, channel=f"channel{r}", **{axis.name: f"tap_{axis.name}{r}" for axis in axes})};
% endfor
</%def>

<%def name="fetch(tile)">\
% for j in range(4):
    const int pixel_${j} = min(${plus("k", j)}, length - 1);
    ${locate_window(f"pixel_{j}", f"_{j}")}\
% endfor
% for r in range(tile.rows):
    ${tile.accumulator.vector(4)} quad${r} = 0;
    % for j in range(4):
    if (${plus("k", j)} < length && ${sees(r, axes, f"_{j}")}) quad${r}.s${j} = ${_read(tile, f"row{r} + corner_{j}")};
    % endfor
% endfor
</%def>

<%def name="piece(tile, r, j)" buffered="True">quad${r}.s${j}</%def>

## Takes K a line of the output at a time.
<%def name="stage(tile, row_step, k_step)">\
    const int filled = min(end, length);
% if row_step == 1:
    ${_span(tile)}\
% endif
    for (int k = begin, count; k < filled; k += count) {
        ${locate_window("k")}\
        count = min(outputs_w - out_w, filled - k);
        ${tile.accumulator.c} *to = lhs_tile + ${times("k - begin", k_step)};
% if row_step == 1:
        ${_stage_across_rows(tile, tile.accumulator.vector(k_step))}
% else:
    % for r in range(tile.rows):
        ${_stage_along_line(tile, r, plus("to", r * row_step))}
    % endfor
% endif
    }
    for (int k = max(begin, filled); k < end; k++) {
        for (int r = 0; r < ${tile.rows}; r++) lhs_tile[${times("r", row_step)} + ${times("k - begin", k_step)}] = 0;
    }\
</%def>

## Declares the coordinates of an output `pixel`, those of its window's corner, and that `corner` as an offset in `x`.
<%def name="locate_window(pixel, suffix='')">\
    ${window.digits(
        pixel,
        [f"image{suffix}", *(f"out_{axis.name}{suffix}" for axis in axes)],
        [f"outputs_{axis.name}" for axis in axes],
    )}\
% for axis in axes:
    const int in_${axis.name}${suffix} = ${window.corner(axis, f"out_{axis.name}{suffix}")};
% endfor
    const long corner${suffix} = ${plus(
        x.offset("image", f"image{suffix}"), *(x.offset(axis.name, f"in_{axis.name}{suffix}") for axis in axes)
    )};
</%def>

## Whether the tap of row r meets the input, along `some` axes, in the located window.
<%def name="sees(r, some, suffix='')" filter="trim" buffered="True">
${" && ".join(window.is_inside(axis, f"in_{axis.name}{suffix} + tap_{axis.name}{r}") for axis in some) or "true"}
</%def>

## Of `count` pixels from the located one on, row r meets the input from `first` to `last`.
<%def name="clip_line(r)">\
    const int first = clamp(${_pixels_before(r, 0)}, 0, count);
    const int last = ${sees(r, axes[:-1])} ? clamp(${_pixels_before(r, "size_w")}, first, count) : first;
</%def>

## What row r sees from pixel i of the clipped line on. Lanes from `last` on are zero.
<%def name="read_line(vector, r)" filter="trim" buffered="True">
${vector.convert(_every(vector.of(x.type), plus(f"row{r} + corner", along_line()), "last - i"), x.type)}
</%def>

## How far the window of pixel i of a line lies from that of its first.
<%def name="along_line()" buffered="True">${x.offset("w", times("i", axes[-1].stride))}</%def>

<%def name="_stage_along_line(tile, r, to)">\
    {
        ${clip_line(r)}\
        for (int i = 0; i < first; i += ${tile.width}) ${tile.result.vstore(tile.result.constant(0), f"{to} + i")};
        for (int i = first; i < count; i += ${tile.width}) {
            ${tile.result.vstore(read_line(tile.result, r), f"{to} + i")};
        }
    }\
</%def>

<%def name="_span(tile)">\
    // One vector can serve all the rows if they are neighbours in memory, and on one line of the window.
    bool is_vector = true;
    int lowest = tap_w0, highest = tap_w0;
% for r in range(1, tile.rows):
    is_vector &= ${" && ".join([f"row{r} == row0 + {r}", *(f"tap_{a.name}{r} == tap_{a.name}0" for a in axes[:-1])])};
    lowest = min(lowest, tap_w${r}), highest = max(highest, tap_w${r});
% endfor
    const int room = is_vector ? max(0, size_w - (highest - lowest)) : 0;
</%def>

<%def name="_stage_across_rows(tile, vector)">\
    const uint line_room = ${sees(0, axes[:-1])} ? room : 0;
    #pragma nounroll
    for (int i = 0; i < count; i++, to += ${vector.width}) {
        const int cell = in_w + ${times("i", axes[-1].stride)};
        const long offset = ${plus("corner", along_line())};
        if ((uint)(cell + lowest) < line_room) {
            const ${vector} values = \
${vector.convert(x.read_at("row0 + offset", vector.width, "channel", tile.rows), x.type)};
            ${vector.vstore("values", "to")};
            continue;
        }
% for r in range(tile.rows):
        to[${r}] = ${sees(r, axes[:-1])} && ${window.is_inside(axes[-1], f"cell + tap_w{r}")}
            ? ${_read(tile, f"row{r} + offset")} : 0;
% endfor
    }\
</%def>

## How many pixels of the line come before row r reaches `cell`. Any number that is not positive stands for none.
<%def name="_pixels_before(r, cell)" filter="trim" buffered="True">
${over(f"{plus(cell, axes[-1].stride - 1)} - (in_w + tap_w{r})", axes[-1].stride)}
</%def>

<%def name="_every(vector, pointer, count)" filter="trim" buffered="True">
% if x.is_unit("w") and axes[-1].stride == 1:
read_${vector.tag}(${pointer}, ${count})
% elif x.is_unit("w") and axes[-1].stride == 2 and vector.width > 1:
(${vector})(
    read_${vector.tag}(${pointer}, 2L * (${count}) - 1).even,
    read_${vector.tag}(${pointer} + ${vector.width}, 2L * (${count}) - ${vector.width + 1}).even
)
% else:
gather_${vector.tag}(${pointer}, ${times(x.stride("w"), axes[-1].stride)}, ${count})
% endif
</%def>

<%def name="_read(tile, pointer)" filter="trim" buffered="True">
${tile.accumulator.vector(1).convert(x.type.vector(1).load(pointer), x.type)}
</%def>
