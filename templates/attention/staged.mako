## Attention for a group of `down` by `across` items. `line` and `value_line` are odd numbers of vectors.
<%page args="kernel, vec, real, q, k, v, stats, lse, depth, value_depth, line, value_line, down, across, item_held,
             item_walked, cells, block_rows, block_keys"/>\
<%namespace name="group" file="group.mako"/>\
<%namespace name="softmax" file="softmax.mako"/>\
<%namespace name="steps" file="steps.mako"/>\
// Attention through local memory. A group of ${down} x ${across} work-items takes ${block_rows} rows,
// ${block_keys} keys at a time. An item has ${item_held} row(s), and ${item_walked} key(s) of each.
//
//                across                        across
//            +------+------+               +------+------+
//      down  |   weights   |  x values ->  |    sums     |
//            +------+------+               +------+------+
${kernel.signature} {
    ${kernel.pointers}

    ${steps.enter_head()}
    ${steps.find_rows()}
    ${steps.share_keys()}
    ${group.enter()}
    // Odd lengths put the lines in different banks.
    local ${vec} queries[${block_rows}][${line}], staged[${block_keys}][${max(line, value_line)}];
    local ${real} weights[${block_rows}][${(block_keys | 1)}], shares[${block_rows}][${(across | 1)}];
    local int is_wild;  // whether a value so far was not finite

    if (item == 0) is_wild = 0;
    ${group.stage(q, depth, "queries", block_rows, "first_row", "last_row", "value *= scale;")}
% for r in range(item_held):
    ${group.find_row(r, f"min({plus('first_row + own', r)}, last_row)", "end")}\
    ${real} peak${r} = ${softmax.lowest()}, total${r} = 0;
    ${softmax.start_with_sink(f"peak{r}", f"total{r}", f"row{r}", "lane == 0")}\
% endfor
    ${group.declare_sums("sum", value_depth)}
    for (int key = begin; key < end; key += ${block_keys}) {
        const int count = min(${block_keys}, end - key);
        const int ${", ".join(f"key{i} = {plus('key + lane', i * across)}" for i in range(item_walked))};
        ${group.survey("key")}\
        ${group.stage(k, depth, "staged", block_keys, "key", "end - 1")}
        barrier(CLK_LOCAL_MEM_FENCE);

        ${group.meet("score", "queries", depth)}
        ${group.hook()}\
        ${real} ${", ".join(f"top{r} = peak{r}" for r in range(item_held))};
% for cell in cells:
        top${cell.row} = fmax(top${cell.row}, score${cell.name});
% endfor
% for r in range(item_held):
        shares[${plus("own", r)}][lane] = top${r};
% endfor
        barrier(CLK_LOCAL_MEM_FENCE);

        ${group.stage(
            v, value_depth, "staged", block_keys, "key", "end - 1",
            f"if (has_true_{vec.mask.tag}(!isfinite(value))) atomic_xchg(&is_wild, 1);",
        )}
% for r in range(item_held):
        for (int other = 0; other < ${across}; other++) top${r} = fmax(top${r}, shares[${plus("own", r)}][other]);
        const ${real} fade${r} = normal_exp_${real.tag}(peak${r} - top${r});
        peak${r} = top${r};
        total${r} *= fade${r};
% endfor
% for cell in cells:
        total${cell.row} += ${group.weight(cell)} = normal_exp_${real.tag}(score${cell.name} - top${cell.row});
% endfor
        barrier(CLK_LOCAL_MEM_FENCE);

        ${group.declare_sums("part", value_depth)}\
        if (is_wild) {  // a weight of zero would not hide it
            ${group.weigh("part", value_depth, skips_zeros=True)}
        } else {
            ${group.weigh("part", value_depth)}
        }
        <%group:each_sum depth="${value_depth}" args="h, c">\
            sum${h}_${c} = sum${h}_${c} * fade${h} + part${h}_${c};\
        </%group:each_sum>\
        barrier(CLK_LOCAL_MEM_FENCE);
    }

% for r in range(item_held):
    shares[${plus("own", r)}][lane] = total${r};
% endfor
    barrier(CLK_LOCAL_MEM_FENCE);
% for r in range(item_held):
    if (${plus("first_row + own", r)} < rows) {
        ${real} whole = 0;
        for (int other = 0; other < ${across}; other++) whole += shares[${plus("own", r)}][other];
        <%group:each_column depth="${value_depth}" args="c, cut">\
            ${softmax.finish(f"sum{r}_{c}", "whole", f"row{r}", cut)}\
        </%group:each_column>\
    % if stats or lse:
        if (lane == 0) {
            ${softmax.keep_stats(f"peak{r}", "whole", f"row{r}")}
        }
    % endif
    }
% endfor
}
