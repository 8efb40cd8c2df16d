## Attention on a matrix unit. `layout` has the blocks in local memory, and each warp's two patches.
## A lane's `cells` are its scores. The weights are multiplied by `lift` while they are 16-bit numbers.
<%page args="kernel, fragment, layout, row_warps, cells, lift, q, k, v, mask, stats, lse, depth, value_depth,
             block_rows, block_keys"/>\
<%namespace name="warp" file="/matrix/warp.mako"/>\
<%namespace name="copies" file="/matrix/copies.mako"/>\
<%namespace name="group" file="group.mako"/>\
<%namespace name="softmax" file="softmax.mako"/>\
<%namespace name="steps" file="steps.mako"/>\
${warp.functions(layout.blocks)}
${copies.functions()}

// Attention on the matrix unit: ${block_rows} rows, ${block_keys} keys at a time.
// While one block is multiplied, the other is on its way. A weight goes in as the sum of two 16-bit numbers,
// which keeps its error below the result's rounding.
//
//               rows                                       rows
//           +----------+                               +----------+
//     keys  |  scores  |  -> weights ->       columns  |   sums   |
//           +----------+                               +----------+
## Arc's usual 128 registers would spill. Twice as many halve its threads, which local memory limits as much.
% if fragment.lanes == 8 and not fragment.is_stand_in:
__attribute__((annotate("num-thread-per-eu 4")))
% endif
${warp.signature()} {
    ${kernel.pointers}

    ${steps.enter_head()}
    ${steps.find_rows()}
    ${steps.share_keys()}
    ${warp.enter(layout.blocks, [layout.scores, layout.sums])}
    ${copies.enter([layout.queries, layout.keys, layout.values])}
    local float shares[${block_rows}][${(layout.shares | 1)}];
    local int wanted, wild;  // the last block that a row sees, and the last with a value that is not finite
    const int warp_row = ${times(modulo("warp", row_warps), layout.scores.cols)};
    const int warp_down = ${over("warp", row_warps)};
    const int own = warp_row + lane_col, share = ${times("warp_down", fragment.lanes_down)} + lane_down;
    const int own_key = share * ${layout.scores.lane_rows}, warp_column = warp_down * ${layout.sums.rows};

    if (item == 0) wanted = wild = -1;
% if q.type is fragment.element:
    ${stage(q, layout.queries, depth, "first_row + block_line", "last_row + 1")}
% else:
    ${round_queries()}
% endif
% if mask:
    barrier(CLK_LOCAL_MEM_FENCE);
% else:
    ${stage_keys("begin")}
% endif
% for n, row in enumerate(layout.scores.lane_cols):
    ${group.find_row(n, f"min({plus('first_row + own', row)}, last_row)", "end")}\
    float peak${n} = ${softmax.lowest()}, total${n} = 0;
    ${softmax.start_with_sink(f"peak{n}", f"total{n}", f"row{n}", "share == 0")}\
    uint rises${n} = 0, falls${n} = 0;
% endfor
    ${warp.declare(layout.sums)}
    for (int key = begin; key < end; key += ${block_keys}) {
        const int ${", ".join(f"key{i} = {plus('key + own_key', i)}" for i in range(layout.scores.lane_rows))};
% if mask:
        ${group.survey("key")}\
        ${stage_keys("key")}
% endif
        ${copies.wait()}
        ${stage(v, layout.values, value_depth, "key + block_k", "end")}

        ${score()}\
        ${copies.wait()}
% if not mask:
        ${stage_keys(f"key + {block_keys}")}
% endif

        ${tame_values()}
        ${weigh()}\
        barrier(CLK_LOCAL_MEM_FENCE);

        ${warp.unroll()}
        for (int step = 0; step < ${block_keys}; step += ${fragment.depth}) {
            ${warp.unroll()}
            for (int part = 0; part < 2; part++) {
                ${warp.multiply(
                    layout.sums,
                    (layout.values, layout.values.at("warp_column", "step")),
                    (layout.weights, layout.weights.at("warp_row", "step", "part")),
                )}
            }
        }
        if (wild == key) {
            ${note_wild_values()}
        }
    }

% for n, row in enumerate(layout.scores.lane_cols):
    shares[${plus("own", row)}][share] = total${n};
% endfor
    ${copies.wait()}
% for n, row in enumerate(layout.scores.lane_cols):
    if (${plus("first_row + own", row)} < rows) {
        float whole = 0;
        for (int other = 0; other < ${layout.shares}; other++) whole += shares[${plus("own", row)}][other];
        <%self:each_column args="r">\
            const float wilds = (rises${n} >> ${r} & 1 ? INFINITY : 0) - (falls${n} >> ${r} & 1 ? INFINITY : 0);
            const float sum = ${over(layout.sums.cell(r, n), lift)} + wilds;
            ${softmax.finish("sum", "whole", f"row{n}", None)}\
        </%self:each_column>\
    % if stats or lse:
        if (share == 0) {
            ${softmax.keep_stats(f"peak{n}", "whole", f"row{n}")}
        }
    % endif
    }
% endfor
}
## Starts to copy a block. Its lines from `stop` on, and the columns past the array's `width`, are zeros.
<%def name="stage(array, block, width, row, stop)">\
    <%copies:each_task count="${block.chunks}">\
        ${copies.find_chunk(block)}
        const int row = ${row}, d = ${"block_line" if block.is_across else "block_k"};
        ${steps.find_line(array, "row")}
        ${copies.copy(block, 0, "line + d", f"row < {stop} ? {width} - d : 0")}\
    </%copies:each_task>
    ${copies.commit()}\
</%def>\
<%def name="round_queries()">\
    <%copies:each_task count="${layout.queries.chunks}">\
        ${copies.find_chunk(layout.queries)}
        ${steps.find_line(q, "min(first_row + block_line, last_row)")}
        const float8 query = ${q.read_from("line", 8, "depth", "block_k", f"{depth} - block_k")};
        *(local ushort8 *)(${layout.queries.at("block_line", "block_k")}) = convert_ushort8(encode_f16x8(query));\
    </%copies:each_task>\
</%def>\
<%def name="stage_keys(first)">\
    ${stage(k, layout.keys, depth, plus(first, layout.scores.dealt("block_line")), "end")}\
</%def>\
## Leaves the lane's scores in variables, and the largest of each row in `shares`.
<%def name="score()">\
    ${warp.declare(layout.scores)}
    ${warp.unroll(4)}
    for (int step = 0; step < ${layout.keys.depth}; step += ${fragment.depth}) {
        ${warp.multiply(
            layout.scores,
            (layout.keys, layout.keys.at(f"warp_down * {layout.scores.rows}", "step")),
            (layout.queries, layout.queries.at("warp_row", "step")),
        )}
    }
% for cell in cells:
    float score${cell.name} = ${layout.scores.cell(cell.key, cell.row)} * scale;
% endfor
    ${group.hook()}\
    float ${", ".join(f"top{n} = peak{n}" for n in range(len(layout.scores.lane_cols)))};
% for cell in cells:
    top${cell.row} = fmax(top${cell.row}, score${cell.name});
% endfor
% for n, row in enumerate(layout.scores.lane_cols):
    shares[${plus("own", row)}][share] = top${n};
% endfor
</%def>\
## Rescales the sums so far to the new row maximum, and stores both 16-bit parts of the weights in their block.
<%def name="weigh()">\
% for n, row in enumerate(layout.scores.lane_cols):
    for (int other = 0; other < ${layout.shares}; other++) top${n} = fmax(top${n}, shares[${plus("own", row)}][other]);
    const float fade${n} = normal_exp_f32x1(peak${n} - top${n});
    peak${n} = top${n};
    total${n} *= fade${n};
    % for r in range(layout.sums.lane_rows):
    ${layout.sums.cell(r, n)} *= fade${n};
    % endfor
    local ushort *weights${n} = ${layout.weights.at(plus("own", row), "own_key")};
% endfor
% for cell in cells:
    {
        const float weight = normal_exp_f32x1(score${cell.name} - top${cell.row}), lifted = ${times("weight", lift)};
        const uint bits = max(encode_${fragment.element.tag}x1(lifted), (uint)(weight != 0));  // zero means hidden
        total${cell.row} += weight;
        weights${cell.row}[${cell.key}] = bits;
        weights${cell.row}[${cell.key + layout.weights.size // 2}] = \
encode_${fragment.element.tag}x1(lifted - decode_${fragment.element.tag}x1(bits));
    }
% endfor
</%def>\
<%def name="tame_values()">\
    // A weight of zero would not hide a value that is not finite, so such values are taken out, and added at the end.
    <%copies:each_task count="${layout.values.chunks}">\
        ${copies.find_chunk(layout.values)}
        local ushort8 *chunk = (local ushort8 *)(${layout.values.at("block_line", "block_k")});
        const ushort8 exponents = ${"0x7c00" if fragment.element.tag == "f16" else "0x7f80"};
        const short8 is_wild = (*chunk & exponents) == exponents;
        if (has_true_i32x4(as_int4(is_wild) != 0)) {
            *chunk &= ~as_ushort8(is_wild);
            atomic_xchg(&wild, key);
        }\
    </%copies:each_task>\
</%def>\
## Sets bit r of `rises` or `falls` where the lane's column r is to get an infinity of that sign. A NaN sets both.
<%def name="note_wild_values()">\
    #pragma nounroll
    for (int r = 0; r < ${layout.sums.lane_rows}; r++) {
        const int d = warp_column + lane_down + ${times("r", fragment.lanes_down)};
        #pragma nounroll
        for (int j = 0; j < min(${block_keys}, end - key) && d < ${value_depth}; j++) {
            ${steps.find_line(v, "key + j")}
            const float value = ${steps.read(v, "line", "d", None)};
% for n in range(len(layout.scores.lane_cols)):
            if (weights${n}[j - own_key]) {
                rises${n} |= (uint)!(value < INFINITY) << r;
                falls${n} |= (uint)!(value > -INFINITY) << r;
            }
% endfor
        }
    }\
</%def>\
## Runs its body for each of the lane's columns of the result, with `d` set. It is row `r` of the lane's sums.
<%def name="each_column()">\
% for r in range(layout.sums.lane_rows):
    {
        const int d = ${plus("warp_column + lane_down", r * fragment.lanes_down)};
    % if layout.values.lines > value_depth:
        if (d < ${value_depth}) {
            ${caller.body(r=r)}
        }
    % else:
        ${caller.body(r=r)}
    % endif
    }
% endfor
</%def>\
