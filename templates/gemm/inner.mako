## For a strided `x`, and a plain `w` whose K is contiguous. `v` is a vector along K; the tile's own have one lane.
<%page args="kernel, tile, grid, x, w, v, splits"/>\
<%namespace name="place" file="grid.mako"/>\
<%namespace name="sums" file="sums.mako"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="normed" file="normed.mako"/>\
<%namespace name="lhs" file="lhs/strided.mako"/>\
${normed.functions()}\
// Inner products of ${tile.rows} row(s) with ${tile.cols} column(s), in vectors of ${v.width} along K.
% if splits > 1:
// ${splits} work-items interleave along K, so their reads coalesce, and add up their totals in local memory.
% endif
${kernel.signature} {
    ${kernel.pointers}

    ${place.locate()}\
    const int row = ${times("down", tile.rows)}, col = ${times("across", tile.cols)};
    const int split = ${grid.item}, end = ${"min(last_k, length)" if grid.is_split else "length"};
    ${normed.prepare(tile)}\
    ${lhs.locate(tile)}\
% for c in range(tile.cols):
    const int col${c} = min(${plus("col", c)}, N - 1);
    global const ${w.values.type.stored} *column${c} = ${w.values.at(col=f"col{c}", depth=0)};
% endfor
    ${sums.declare_totals()}

    for (int k = ${plus(grid.first_k, times("split", v.width))}; k < end;) {
        ${sums.declare(type=v)}\
        // Short runs keep the rounding error of a long K small.
        for (int step = 0; step < ${tile.dot.run} && k + ${v.width} <= end; step++, k += ${splits * v.width}) {
            ${multiply(None)}\
        }
        if (k < end && k + ${v.width} > end) {
            ${multiply("end - k")}\
            k = end;
        }
% for i, (r, c) in enumerate(tile.cells):
        total[${i}] += lane_sum_${v.tag}(sum${r}_${c});
% endfor
    }

% if splits == 1:
    ${finish.inside()}
% else:
    ${finish.shared(splits, 1, "0")}
% endif
}
<%def name="multiply(count)">\
% for r in range(tile.rows):
    const ${v} a${r} = ${read(x, f"row{r}", count)};
% endfor
% for c in range(tile.cols):
    % if tile.group:
    const ${v} scale${c} = ${w.scales.read(1, "group", col=f"col{c}", group=tile.depth.group_of("k"))};
    const ${v} b${c} = ${read(w.values, f"column{c}", count)} * scale${c};
    % else:
    const ${v} b${c} = ${read(w.values, f"column{c}", count)};
    % endif
    % for r in range(tile.rows):
    sum${r}_${c} += a${r} * b${c};
    % endfor
% endfor
</%def>\
<%def name="read(array, start, count)" filter="trim" buffered="True">
${v.convert(array.read_from(start, v.width, "depth", "k", count), array.type)}
</%def>\
