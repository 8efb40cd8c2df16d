<%namespace name="sums" file="sums.mako"/>\
<%namespace name="lhs" file="lhs/strided.mako"/>\
// Inner products of ${tile.rows} row(s) with ${tile.cols} column(s), in vectors of ${v.width} along K.
% if splits > 1:
// ${splits} work-items take turns along K, so their reads coalesce, and add up their totals in local memory.
% endif
${kernel.signature} {
    ${kernel.pointers}

    const int split = get_local_id(0), batch = get_global_id(2);
    const int row = get_global_id(1) * ${tile.rows}, col = get_group_id(0) * ${tile.cols};
    ${lhs.locate(tile)}\
% for c in range(tile.cols):
    const int col${c} = min(col + ${c}, N - 1);
    global const ${w.values.type.stored} *column${c} = ${w.values.at(col=f"col{c}", depth=0)};
% endfor
    ${tile.total} total[${tile.size}] = {${", ".join(["0"] * tile.size)}};

    for (int k = split * ${v.width}; k < length;) {
        ${sums.declare_sums(type=v)}\
        // Short runs keep the rounding error of a long K small.
        for (int step = 0; step < ${tile.dot.run} && k + ${v.width} <= length; step++, k += ${splits * v.width}) {
            ${multiply(None)}\
        }
        if (k < length && k + ${v.width} > length) {
            ${multiply("length - k")}\
            k = length;
        }
% for i, (r, c) in enumerate(tile.cells):
        total[${i}] += lane_sum_${v.tag}(sum${r}_${c});
% endfor
    }

% if splits == 1:
    ${sums.finish_all()}
% else:
    ${sums.share_and_finish(splits, 1, "0")}
% endif
}
<%def name="multiply(count)">\
% for r in range(tile.rows):
    const ${v} a${r} = ${v.convert(x.read_from(f"row{r}", v.width, "depth", "k", count), x.type)};
% endfor
% for c in range(tile.cols):
    const ${v} b${c} = ${v.convert(w.values.read_from(f"column{c}", v.width, "depth", "k", count), w.values.type)}\
${f" * ({v}){w.scales.read(1, 'group', col=f'col{c}', group=tile.depth.group_of('k'))}" if tile.group else ""};
    % for r in range(tile.rows):
    sum${r}_${c} += a${r} * b${c};
    % endfor
% endfor
</%def>\
