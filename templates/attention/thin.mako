## Attention with vectors along the head. `vectors` of `vec` hold a query or a value. It needs groups of one item.
<%page args="kernel, vec, real, q, k, v, k_scale, v_scale, mask, windowed, depth, value_depth, vectors, step,
             block_rows, block_keys"/>\
<%namespace name="cache" file="cache.mako"/>\
<%namespace name="scores" file="scores.mako"/>\
<%namespace name="softmax" file="softmax.mako"/>\
<%namespace name="steps" file="steps.mako"/>\
// Attention for a few queries. A work-item streams the keys and values once, for ${block_rows} row(s).
//
//     queries (${block_rows} x ${depth}) . keys (${min(step, vec.width)} at a time)  ->  weights
//     weights (${block_rows} x ${block_keys}) x values (${step} vector(s) at a time)  ->  sums
${kernel.signature} {
    ${kernel.pointers}

    ${steps.enter_head()}
    ${steps.find_rows()}
    ${steps.share_keys()}
    ${scores.find_mask_lines()}
    ${vec} queries[${block_rows}][${vectors}], sums[${block_rows}][${vectors}], total[${block_rows}];
    ${real} peak[${block_rows}];
    int since[${block_rows}], until[${block_rows}];
    for (int r = 0; r < ${block_rows}; r++) {
        const int row = min(first_row + r, last_row);
        ${steps.find_line(q, "row")}
        <%steps:each_vector depth="${depth}" args="cut">\
            queries[r][${over("d", vec.width)}] = ${steps.read(q, "line", "d", cut)} * scale;\
        </%steps:each_vector>
        for (int i = 0; i < ${vectors}; i++) sums[r][i] = 0;
        peak[r] = ${softmax.lowest()};
        total[r] = 0;
        ${softmax.start_with_sink("peak[r]", vec.lane("total[r]", 0), "row")}\
        since[r] = ${scores.since("row")};
        until[r] = min(${scores.until("row")}, end);
    }

    for (int key = begin; key < end; key += ${block_keys}) {
        ${scores.survey()}
        ${real} weights[${block_rows}][${block_keys}] __attribute__((aligned(64))), fade[${block_rows}];
        for (int j = 0; j < count; j += ${vec.width}) {
            ${vec} dots[${block_rows}][${vec.width}];
            for (int lane = 0; lane < ${vec.width}; lane += ${min(step, vec.width)}) {
                ${multiply_keys(min(step, vec.width))}\
            }
            const ${vec.mask} at = key + j + ${vec.mask.lane_numbers};
% if k_scale:
            const ${vec} k_scales = ${cache.read_scales(k_scale, vec, "key + j", "count - j")};
% endif
% for r in range(block_rows):
    % if mask:
            const ${vec} bias${r} = ${vec.vload(f"biases[{capture(scores.own_line, r)}] + j")};
    % endif
            ${vec} score${r} = lane_sums_${vec.tag}(dots[${r}])${" * k_scales" if k_scale else ""};
            score${r} = ${scores.hook(vec, f"score{r}", "at", f"since[{r}]", f"until[{r}]", f"bias{r}")};
            ${vec.vstore(f"score{r}", f"weights[{r}] + j")};
% endfor
        }

        for (int r = 0; r < ${block_rows}; r++) {
            ${vec} peaks = peak[r], added = 0;
            for (int j = 0; j < count; j += ${vec.width}) {
                const ${vec} score = ${vec.vload("weights[r] + j")};
                peaks = score > peaks ? score : peaks;
            }
            const ${real} top = lane_peak_${vec.tag}(peaks);
            for (int j = 0; j < count; j += ${vec.width}) {
                const ${vec} weight = normal_exp_${vec.tag}(${vec.vload("weights[r] + j")} - top);
% if v_scale:
                const ${vec} v_scales = ${cache.read_scales(v_scale, vec, "key + j", "count - j")};
% endif
                ${vec.vstore(capture(cache.scaled_weights, vec, "weight", "v_scales"), "weights[r] + j")};
                added += weight;
            }
            fade[r] = normal_exp_${real.tag}(peak[r] - top);
            total[r] = total[r] * fade[r] + added;
            peak[r] = top;
        }

        <%steps:each_span depth="${value_depth}" span="${step * vec.width}" args="columns">\
            ${weigh_values(columns)}\
        </%steps:each_span>
    }

    for (int r = 0; r < ${block_rows} && first_row + r < rows; r++) {
        const int row = first_row + r;
        const ${real} whole = lane_sum_${vec.tag}(total[r]);
        <%steps:each_vector depth="${value_depth}" args="cut">\
            ${softmax.finish(f"sums[r][{over('d', vec.width)}]", "whole", "row", cut)}\
        </%steps:each_vector>
        ${softmax.keep_stats("peak[r]", "whole", "row")}
    }
}
## The products of every row with `n` keys, still to be summed across their lanes. Keys past the end repeat the last.
<%def name="multiply_keys(n)">\
% for i in range(n):
    ${steps.find_line(k, f"min({plus('key + j + lane', i)}, end - 1)", f"key{i}")}
% endfor
    for (int i = 0; i < ${n}; i++) {
        ${prefetch(v, value_depth, "key + j + lane + i", "value")}\
        ${prefetch(k, depth, f"key + j + lane + i + {block_keys}", "later")}\
    }
% for r in range(block_rows):
    ${vec} ${", ".join(f"dot{r}_{i} = 0" for i in range(n))};
% endfor
    <%steps:each_vector depth="${depth}" args="cut">\
% for i in range(n):
        const ${vec} k${i} = ${steps.read(k, f"key{i}", "d", cut)};
    % for r in range(block_rows):
        dot${r}_${i} += queries[${r}][${over("d", vec.width)}] * k${i};
    % endfor
% endfor
    </%steps:each_vector>
% for r in range(block_rows):
    ${" ".join(f"dots[{r}][{plus('lane', i)}] = dot{r}_{i};" for i in range(n))}
% endfor
</%def>\
## A head's keys and values end before a CPU's own prefetcher gets ahead of them, so the kernel prefetches.
<%def name="prefetch(array, columns, place, name)">\
    ${steps.find_line(array, f"min({place}, end - 1)", name)}
% for d in range(0, columns if array.is_unit("depth") else 0, 64 // array.type.size):
    prefetch_${array.type.tag}x1(${plus(name, d)});
% endfor
</%def>\
## Adds the block's values to `columns` of the sums, from `d` on.
<%def name="weigh_values(columns)">\
% for r in range(block_rows):
    ${vec} ${", ".join(f"sum{r}_{c} = 0" for c in range(0, columns, vec.width))};
% endfor
    for (int j = 0; j < open; j++) {
        ${add_value(columns, may_be_hidden=False)}\
    }
% if block_rows > 1 or mask:
    for (int j = open; j < count; j++) {  // a weight of zero would not hide a NaN
        ${add_value(columns, may_be_hidden=True)}\
    }
% endif
    const int first = ${over("d", vec.width)};
% for r in range(block_rows):
    % for i, c in enumerate(range(0, columns, vec.width)):
    sums[${r}][${plus("first", i)}] = sums[${r}][${plus("first", i)}] * fade[${r}] + sum${r}_${c};
    % endfor
% endfor
</%def>\
<%def name="add_value(columns, may_be_hidden)">\
    ${steps.find_line(v, "key + j", "value")}
% for c in range(0, columns, vec.width):
    const ${vec} v${c} = ${steps.read(v, "value", plus("d", c), value_depth if c + vec.width > columns else None)};
    % for r in range(block_rows):
        % if may_be_hidden:
    if (weights[${r}][j] != 0) sum${r}_${c} += weights[${r}][j] * v${c};
        % else:
    sum${r}_${c} += weights[${r}][j] * v${c};
        % endif
    % endfor
% endfor
</%def>\
