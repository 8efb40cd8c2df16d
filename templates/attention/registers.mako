<%namespace name="steps" file="steps.mako"/>\
// Attention for many queries. A work-item gives each of ${block_rows} rows a lane, and takes ${block_keys} keys at a time.
//
//     keys (${step} at a time) x queries (${h.depth} x ${block_rows} lanes)  ->  weights (${block_keys} x ${block_rows} lanes)
//     values (${step} columns at a time) x weights  ->  sums (${h.depth} x ${block_rows} lanes)
${kernel.signature} {
    ${kernel.pointers}

    ${steps.locate()}

    ${h.real.c} queries[${padded}][${block_rows}] __attribute__((aligned(64)));
    ${h.real.c} sums[${padded}][${block_rows}] __attribute__((aligned(64)));
    ${h.real.c} staged[${block_keys}][${padded}] __attribute__((aligned(64)));
    ${h.real.c} peak[${block_rows}], total[${block_rows}];
    ${vec.mask.scalar.c} seen[${block_rows}];
    for (int r = 0; r < ${block_rows}; r++) {
        <%steps:each_vector args="tail">\
            const ${vec} query = ${steps.query("first_row + r", "d", tail)};
            ${" ".join(f"queries[d + {lane}][r] = {vec.lane('query', lane)};" for lane in range(vec.width))}\
        </%steps:each_vector>
        peak[r] = ${steps.lowest()};
        total[r] = 0;
        seen[r] = ${steps.seen("first_row + r")};
    }
    for (int i = 0; i < ${padded * block_rows}; i += ${vec.width}) ${vec.vstore(vec.constant(0), "&sums[0][0] + i")};
% if padded >= h.depth + vec.width:
    for (int i = 0; i < ${padded * block_keys}; i++) (&staged[0][0])[i] = 0;
% endif

    for (int key = begin; key < end; key += ${block_keys}) {
        const int count = min(${block_keys}, end - key);
        ${vec} weights[${block_keys}][${vectors}], fade[${vectors}];

        ${stage(h.k, f"(count + {step - 1}) / {step} * {step}")}
        for (int j = 0; j < count; j += ${step}) {
            ${clear_tile()}\
            for (int d = 0; d < ${h.depth}; d++) {
% for n in range(vectors):
                const ${vec} lanes${n} = ${vec.vload(f"queries[d] + {n * vec.width}")};
% endfor
                ${multiply("staged[j + {}][d]")}\
            }
% for i in range(step):
            ${" ".join(f"weights[j + {i}][{n}] = tile{i}_{n};" for n in range(vectors))}
% endfor
        }
        for (int j = max(0, open - key); j < count; j++) {
% for n in range(vectors):
            weights[j][${n}] = ${sees(n)} ? weights[j][${n}] : ${vec.constant(-float("inf"))};
% endfor
        }

        for (int n = 0; n < ${vectors}; n++) {
            const ${vec} before = ${vec.vload(f"peak + n * {vec.width}")};
            ${vec} top = before, added = 0;
            for (int j = 0; j < count; j++) top = weights[j][n] > top ? weights[j][n] : top;
            for (int j = 0; j < count; j++) added += weights[j][n] = normal_exp_${vec.tag}(weights[j][n] - top);
            fade[n] = normal_exp_${vec.tag}(before - top);
            ${vec.vstore(f"{vec.vload(f'total + n * {vec.width}')} * fade[n] + added", f"total + n * {vec.width}")};
            ${vec.vstore("top", f"peak + n * {vec.width}")};
        }

        ${stage(h.v, "count")}
        const int unmasked = clamp(open - key, 0, count);
        for (int d = 0; d < ${h.depth}; d += ${step}) {
            ${clear_tile()}\
            for (int j = 0; j < unmasked; j++) {
                const ${vec} ${", ".join(f"lanes{n} = weights[j][{n}]" for n in range(vectors))};
                ${multiply("staged[j][d + {}]")}\
            }
            ${add_tile(" * fade[{}]")}\
        }
        // A weight of zero would not hide a NaN. In a loop of their own, the masks take no register from the one above.
        for (int d = 0; d < ${h.depth} && unmasked < count; d += ${step}) {
            ${clear_tile()}\
            for (int j = unmasked; j < count; j++) {
% for n in range(vectors):
                const ${vec.mask} sees${n} = ${sees(n)};
    % for i in range(step):
                tile${i}_${n} += weights[j][${n}] * (sees${n} ? (${vec})staged[j][d + ${i}] : (${vec})0);
    % endfor
% endfor
            }
            ${add_tile("")}\
        }
    }

    for (int r = 0; r < ${block_rows} && first_row + r < rows; r++) {
        <%steps:each_vector args="tail">\
            const ${vec} sum = ${vec.join(f"sums[d + {lane}][r]" for lane in range(vec.width))};
            ${steps.finish("sum", "total[r]", "first_row + r", "d", tail)}\
        </%steps:each_vector>
        ${steps.keep_stats("peak[r]", "total[r]", "first_row + r")}
    }
}
## Decodes the block's keys or values once for all the rows. Keys past the end repeat the last.
<%def name="stage(accessor, count)">\
    for (int j = 0; j < ${count}; j++) {
        global const ${accessor.type.stored} *line = ${accessor.name} + min(key + j, end - 1) * ${accessor.name}_key_stride;
        <%steps:each_vector args="tail">\
            ${vec.vstore(capture(steps.read, accessor, "line", "d", tail), "staged[j] + d")};\
        </%steps:each_vector>
    }\
</%def>\
<%def name="clear_tile()">\
% for i in range(step):
    ${vec} ${", ".join(f"tile{i}_{n} = 0" for n in range(vectors))};
% endfor
</%def>\
<%def name="add_tile(faded)">\
% for i in range(step):
    % for n in range(vectors):
    ${vec.vstore(f"{vec.vload(f'sums[d + {i}] + {n * vec.width}')}{faded.format(n)} + tile{i}_{n}", f"sums[d + {i}] + {n * vec.width}")};
    % endfor
% endfor
</%def>\
<%def name="multiply(element)">\
% for i in range(step):
    ${" ".join(f"tile{i}_{n} += {element.format(i)} * lanes{n};" for n in range(vectors))}
% endfor
</%def>\
<%def name="sees(n)">key + j < ${vec.mask.vload(f"seen + {n * vec.width}")}</%def>\
