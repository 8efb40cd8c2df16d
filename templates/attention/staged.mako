<%namespace name="steps" file="steps.mako"/>\
// Attention through local memory. A group of ${down} x ${across} work-items takes ${block_rows} rows, ${block_keys} keys at a time.
//
//               across: ${item_keys} key(s) each         across: ${item_columns} vector(s) each
//     down:     +------+------+               +------+------+
//     ${item_rows} row(s)  |   weights   |  x values ->  |    sums     |
//     each      +------+------+               +------+------+
${kernel.signature} {
    ${kernel.pointers}

    ${steps.locate()}
    const int item = get_local_id(0), x = item % ${across}, y = item / ${across} * ${item_rows};

    // Odd lengths put the lines in different banks.
    local ${vec} queries[${block_rows}][${(vectors | 1)}], staged[${block_keys}][${(vectors | 1)}];
    local ${h.real.c} weights[${block_rows}][${(block_keys | 1)}], shares[${block_rows}][${(across | 1)}];

    for (int i = item; i < ${block_rows * vectors}; i += ${down * across}) {
        const int r = i / ${vectors}, d = i % ${vectors} * ${vec.width};
        queries[r][i % ${vectors}] = ${steps.query("first_row + r", "d", h.depth % vec.width)};
    }
% for r in range(item_rows):
    const int seen${r} = min(${steps.seen(f"first_row + y + {r}")}, end);
    ${h.real.c} peak${r} = ${steps.lowest()}, total${r} = 0;
    ${vec} ${", ".join(f"sum{r}_{c} = 0" for c in range(item_columns))};
% endfor

    for (int key = begin; key < end; key += ${block_keys}) {
        ${stage(h.k)}
        barrier(CLK_LOCAL_MEM_FENCE);

% for r in range(item_rows):
        ${h.real.c} ${", ".join(f"score{r}_{i} = 0" for i in range(item_keys))};
% endfor
        for (int d = 0; d < ${vectors}; d++) {
            const ${vec} ${", ".join(f"k{i} = staged[x + {i * across}][d]" for i in range(item_keys))};
% for r in range(item_rows):
            const ${vec} q${r} = queries[y + ${r}][d];
    % for i in range(item_keys):
            ${" ".join(f"score{r}_{i} += {vec.lane(f'q{r}', n)} * {vec.lane(f'k{i}', n)};" for n in range(vec.width))}
    % endfor
% endfor
        }
% for r in range(item_rows):
        ${h.real.c} top${r} = peak${r};
    % for i in range(item_keys):
        score${r}_${i} = key + x + ${i * across} < seen${r} ? score${r}_${i} : -INFINITY;
        top${r} = fmax(top${r}, score${r}_${i});
    % endfor
        shares[y + ${r}][x] = top${r};
% endfor
        barrier(CLK_LOCAL_MEM_FENCE);

        ${stage(h.v)}
% for r in range(item_rows):
        for (int other = 0; other < ${across}; other++) top${r} = fmax(top${r}, shares[y + ${r}][other]);
        const ${h.real.c} fade${r} = normal_exp_${h.real.tag}x1(peak${r} - top${r});
        peak${r} = top${r};
        total${r} *= fade${r};
    % for i in range(item_keys):
        total${r} += weights[y + ${r}][x + ${i * across}] = normal_exp_${h.real.tag}x1(score${r}_${i} - top${r});
    % endfor
% endfor
        barrier(CLK_LOCAL_MEM_FENCE);

        const int count = min(${block_keys}, end - key), shared = clamp(open - key, 0, count);
% for r in range(item_rows):
        ${vec} ${", ".join(f"part{r}_{c} = 0" for c in range(item_columns))};
% endfor
        for (int j = 0; j < shared; j++) {
            ${add_value(masked=False)}
        }
        for (int j = shared; j < count; j++) {  // a weight of zero would not hide a NaN
            ${add_value(masked=True)}
        }
% for r in range(item_rows):
        ${" ".join(f"sum{r}_{c} = sum{r}_{c} * fade{r} + part{r}_{c};" for c in range(item_columns))}
% endfor
        barrier(CLK_LOCAL_MEM_FENCE);
    }

% for r in range(item_rows):
    shares[y + ${r}][x] = total${r};
% endfor
    barrier(CLK_LOCAL_MEM_FENCE);
% for r in range(item_rows):
    if (first_row + y + ${r} < rows) {
        const int row = first_row + y + ${r};
        ${h.real.c} whole = 0;
        for (int other = 0; other < ${across}; other++) whole += shares[y + ${r}][other];
    % for c in range(item_columns):
        if (x + ${c * across} < ${vectors}) {
            const int d = (x + ${c * across}) * ${vec.width};
            ${steps.finish(f"sum{r}_{c}", "whole", "row", "d", h.depth % vec.width)}
        }
    % endfor
    % if h.stats:
        if (x == 0) {
            ${steps.keep_stats(f"peak{r}", "whole", "row")}
        }
    % endif
    }
% endfor
}
## Neighbouring work-items read neighbouring vectors. Keys past the end repeat the last.
<%def name="stage(accessor)">\
    for (int i = item; i < ${block_keys * vectors}; i += ${down * across}) {
        const int j = i / ${vectors}, d = i % ${vectors} * ${vec.width};
        global const ${accessor.type.stored} *line = ${accessor.name} + min(key + j, end - 1) * ${accessor.name}_key_stride;
        staged[j][i % ${vectors}] = ${steps.read(accessor, "line", "d", h.depth % vec.width)};
    }\
</%def>\
<%def name="add_value(masked)">\
% for c in range(item_columns):
    const ${vec} v${c} = staged[j][min(x + ${c * across}, ${vectors - 1})];
    % for r in range(item_rows):
    ${f"if (key + j < seen{r}) " * masked}part${r}_${c} += weights[y + ${r}][j] * v${c};
    % endfor
% endfor
</%def>\
