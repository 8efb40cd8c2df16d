<%namespace name="steps" file="steps.mako"/>\
// Attention for a few queries. A work-item streams the keys and values once, for ${block_rows} row(s).
//
//     queries (${block_rows} x ${h.depth}) . keys (${min(step, vec.width)} at a time)  ->  weights (${block_rows} x ${block_keys})
//     weights x values (${step} vector(s) at a time)  ->  sums (${block_rows} x ${h.depth})
${kernel.signature} {
    ${kernel.pointers}

    ${steps.locate()}

    ${vec} queries[${block_rows}][${padded // vec.width}], sums[${block_rows}][${padded // vec.width}], total[${block_rows}];
    ${h.real.c} peak[${block_rows}];
    int seen[${block_rows}];
    for (int r = 0; r < ${block_rows}; r++) {
        <%steps:each_vector args="tail">\
            queries[r][d / ${vec.width}] = ${steps.query("first_row + r", "d", tail)};
            sums[r][d / ${vec.width}] = 0;\
        </%steps:each_vector>
        peak[r] = ${steps.lowest()};
        total[r] = 0;
        seen[r] = min(${steps.seen("first_row + r")}, end);
    }

    for (int key = begin; key < end; key += ${block_keys}) {
        const int count = min(${block_keys}, end - key);
        ${h.real.c} weights[${block_rows}][${block_keys}] __attribute__((aligned(64))), fade[${block_rows}];

        for (int j = 0; j < count; j += ${vec.width}) {
            ${vec} dots[${block_rows}][${vec.width}];
            for (int lane = 0; lane < ${vec.width}; lane += ${min(step, vec.width)}) {
                ${score(min(step, vec.width))}
            }
            const ${vec.mask} at = key + j + ${vec.mask.lane_numbers};
% for r in range(block_rows):
            ${vec.vstore(f"at < seen[{r}] ? lane_sums_{vec.tag}(dots[{r}]) : {vec.constant(-float('inf'))}", f"weights[{r}] + j")};
% endfor
        }

        for (int r = 0; r < ${block_rows}; r++) {
            ${vec} peaks = peak[r], added = 0;
            for (int j = 0; j < count; j += ${vec.width}) {
                const ${vec} scores = ${vec.vload("weights[r] + j")};
                peaks = scores > peaks ? scores : peaks;
            }
            const ${h.real.c} top = lane_peak_${vec.tag}(peaks);
            for (int j = 0; j < count; j += ${vec.width}) {
                const ${vec} weight = normal_exp_${vec.tag}(${vec.vload("weights[r] + j")} - top);
                ${vec.vstore("weight", "weights[r] + j")};
                added += weight;
            }
            fade[r] = normal_exp_${h.real.tag}x1(peak[r] - top);
            total[r] = total[r] * fade[r] + added;
            peak[r] = top;
        }

% if h.depth >= step * vec.width:
        for (int d = 0; d <= ${h.depth - step * vec.width}; d += ${step * vec.width}) {
            ${weigh(step * vec.width)}
        }
% endif
% if h.depth % (step * vec.width):
        {
            const int d = ${h.depth - h.depth % (step * vec.width)};
            ${weigh(h.depth % (step * vec.width))}
        }
% endif
    }

    for (int r = 0; r < ${block_rows} && first_row + r < rows; r++) {
        const ${h.real.c} whole = lane_sum_${vec.tag}(total[r]);
        <%steps:each_vector args="tail">\
            ${steps.finish(f"sums[r][d / {vec.width}]", "whole", "first_row + r", "d", tail)}\
        </%steps:each_vector>
        ${steps.keep_stats("peak[r]", "whole", "first_row + r")}
    }
}
## The products of every row with `n` keys, still to be summed across their lanes. Keys past the end repeat the last.
<%def name="score(n)">\
% for i in range(n):
    global const ${h.k.type.stored} *key${i} = k + min(key + j + lane + ${i}, end - 1) * k_key_stride;
% endfor
% for r in range(block_rows):
    ${vec} ${", ".join(f"dot{r}_{i} = 0" for i in range(n))};
% endfor
    <%steps:each_vector args="tail">\
% for i in range(n):
        const ${vec} k${i} = ${steps.read(h.k, f"key{i}", "d", tail)};
    % for r in range(block_rows):
        dot${r}_${i} += queries[${r}][d / ${vec.width}] * k${i};
    % endfor
% endfor
    </%steps:each_vector>
% for r in range(block_rows):
    ${" ".join(f"dots[{r}][lane + {i}] = dot{r}_{i};" for i in range(n))}
% endfor
</%def>\
## Adds the block's values to `columns` of the sums, from `d` on.
<%def name="weigh(columns)">\
% for r in range(block_rows):
    ${vec} ${", ".join(f"sum{r}_{c} = 0" for c in range(0, columns, vec.width))};
% endfor
    int j = 0;
    for (; j < min(count, open - key); j++) {
        ${add_value(columns, masked=False)}
    }
% if block_rows > 1:
    for (; j < count; j++) {  // a weight of zero would not hide a NaN
        ${add_value(columns, masked=True)}
    }
% endif
% for r in range(block_rows):
    % for c in range(0, columns, vec.width):
    sums[${r}][(d + ${c}) / ${vec.width}] = sums[${r}][(d + ${c}) / ${vec.width}] * fade[${r}] + sum${r}_${c};
    % endfor
% endfor
</%def>\
<%def name="add_value(columns, masked)">\
    global const ${h.v.type.stored} *value = v + (key + j) * v_key_stride;
% for c in range(0, columns, vec.width):
    const ${vec} v${c} = ${steps.read(h.v, "value", f"d + {c}", c + vec.width > columns)};
    % for r in range(block_rows):
    ${f"if (key + j < seen[{r}]) " * masked}sum${r}_${c} += weights[${r}][j] * v${c};
    % endfor
% endfor
</%def>\
