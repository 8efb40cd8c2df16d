<%namespace name="tile" file="tile.mako"/>\
<%namespace name="lhs" file="lhs/strided.mako"/>\
// Inner products of ${t.rows} row(s) with ${t.cols} column(s), in vectors of ${v.width} along K.
% if splits > 1:
// ${splits} work-items take turns along K, so their reads coalesce, and add up their totals in local memory.
% endif
${kernel.signature} {
    ${kernel.pointers}

    const int split = get_local_id(0), batch = get_global_id(2);
    const int row = get_global_id(1) * ${t.rows}, col = get_group_id(0) * ${t.cols};
    ${lhs.locate(t)}\
% for c in range(t.cols):
    const int col${c} = min(col + ${c}, N - 1);
    global const ${b.values.type.stored} *column${c} = ${b.values.at(col=f"col{c}", depth=0)};
% endfor
    ${t.total} total[${t.size}] = {${", ".join(["0"] * t.size)}};

    for (int k = split * ${v.width}; k < length;) {
        ${tile.declare_sums(type=v)}\
        // Short runs keep the rounding error of a long K small.
        for (int step = 0; step < ${t.dot.run} && k + ${v.width} <= length; step++, k += ${splits * v.width}) {
            ${multiply(None)}\
        }
        if (k < length && k + ${v.width} > length) {
            ${multiply("length - k")}\
            k = length;
        }
% for i, (r, c) in enumerate(t.cells):
        total[${i}] += lane_sum_${v.tag}(sum${r}_${c});
% endfor
    }

% if splits == 1:
    ${tile.finish_all()}
% else:
    ${tile.share_and_finish(splits, 1, "0")}
% endif
}
<%def name="multiply(count)">\
% for r in range(t.rows):
    const ${v} a${r} = ${v.convert(a.read_from(f"row{r}", v.width, "depth", "k", count), a.type)};
% endfor
% for c in range(t.cols):
    const ${v} b${c} = ${v.convert(b.values.read_from(f"column{c}", v.width, "depth", "k", count), b.values.type)}\
${f" * ({v}){b.scales.read(1, 'group', col=f'col{c}', group=t.depth.group_of('k'))}" if t.group else ""};
    % for r in range(t.rows):
    sum${r}_${c} += a${r} * b${c};
    % endfor
% endfor
</%def>\
