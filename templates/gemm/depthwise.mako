## The gradient of a depthwise filter. `x` and `w.values`, which is dy, are seen along image, the `axes` and col.
## `depthwise` is the config, and `v` is its vector.
<%page args="kernel, tile, grid, x, w, axes, depthwise, v"/>\
<%namespace name="place" file="grid.mako"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="lhs" file="lhs/taps.mako"/>\
// A work-item sums ${tile.rows} tap(s) of ${tile.cols} channel(s) over its pixels, in vectors of ${depthwise.vectors}.
${kernel.signature} {
    ${kernel.pointers}

    ${place.locate()}\
% if kernel.local_size[0] > 1:
    const int item = get_local_id(0);
    const int column = ${modulo("item", depthwise.columns)}, split = ${over("item", depthwise.columns)};
% else:
    const int column = 0, split = 0;
% endif
    const int row = ${times("down", tile.rows)};
    const int col = ${times(times("across", depthwise.columns) + " + column", tile.cols)};
    const int end = min(${grid.last_k}, length);
    ${lhs.locate(tile)}\
% for r in range(tile.rows):
    ${v} total${r} = 0;
% endfor

    for (int k = ${plus(grid.first_k, "split")}, count; k < end; k += ${times("count", depthwise.splits)}) {
        ${lhs.locate_window("k")}\
% if depthwise.splits > 1:
        count = 1;  // neighbouring work-items take neighbouring pixels
% else:
        count = min(outputs_w - out_w, end - k);
% endif
        global const ${w.values.type.stored} *line = ${w.values.at(**{axis.name: f"out_{axis.name}" for axis in axes})};
        ${along_line() if depthwise.vectors == "pixels" else across_channels()}
    }

    ${tile.total} total[${tile.rows}];
% for r in range(tile.rows):
    total[${r}] = ${f"lane_sum_{v.tag}(total{r})" if depthwise.vectors == "pixels" else f"total{r}"};
% endfor
% if depthwise.splits == 1:
    ${finish.inside()}
% else:
    ${finish.shared(depthwise.splits, depthwise.columns, "column")}
% endif
}
<%def name="across_channels()">\
% for r in range(tile.rows):
    const uint room${r} = ${lhs.sees(r, axes[:-1])} ? size_w : 0;
    ${v} sum${r} = 0;
% endfor
% if depthwise.splits == 1:
    // From pixel `clear` to pixel `cut`, every tap meets the input.
    int clear = 0, cut = count;
    % for r in range(tile.rows):
    {
        ${lhs.clip_line(r)}\
        clear = max(clear, first), cut = min(cut, last);
    }
    % endfor
% endif
    for (int i = 0; i < count; i++) {
% if depthwise.splits == 1:
        if (i == clear) {
            for (; i < cut; i++) {
                ${one_pixel(is_clear=True)}\
                // The channels that later work-items take are in the next cache line.
                prefetch_${x.type.tag}x1(row${tile.rows - 1} + offset + ${64 // x.type.size});
                prefetch_${w.values.type.tag}x1(${plus("line", w.values.offset("w", "i"), 64 // w.values.type.size)});
            }
            if (i == count) break;
        }
% endif
        const int cell = in_w + ${times("i", axes[-1].stride)};
        ${one_pixel(is_clear=False)}\
    }
% for r in range(tile.rows):
    total${r} += sum${r};
% endfor
</%def>\
<%def name="one_pixel(is_clear)">\
    const long offset = ${plus("corner", lhs.along_line())};
    const ${v} gradient = ${channels(w.values, plus("line", w.values.offset("w", "i")))};
% for r in range(tile.rows):
    ${"" if is_clear else f"if ((uint)(cell + tap_w{r}) < room{r}) "}\
sum${r} += gradient * ${channels(x, f"row{r} + offset")};
% endfor
</%def>\
<%def name="along_line()">\
% for r in range(tile.rows):
    {
        ${lhs.clip_line(r)}\
        ${v} sum = 0;
        for (int i = first; i < last; i += ${v.width}) {
            const ${v} gradient = \
${v.convert(w.values.read_from("line", v.width, "w", "i", "last - i"), w.values.type)};
            sum += gradient * ${lhs.read_line(v, r)};
        }
        total${r} += sum;
    }
% endfor
</%def>\
<%def name="channels(array, pointer)" filter="trim" buffered="True">
${v.convert(array.read_at(pointer, v.width, "col", "N - col" if w.is_ragged else None), array.type)}
</%def>\
