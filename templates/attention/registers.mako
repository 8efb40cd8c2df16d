## Attention with a lane for each row. It needs groups of one item.
<%page args="kernel, vec, real, q, k, v, sinks, depth, value_depth, vectors, step, padded, block_rows, block_keys"/>\
<%namespace name="lanes" file="lanes.mako"/>\
<%namespace name="scores" file="scores.mako"/>\
<%namespace name="softmax" file="softmax.mako"/>\
<%namespace name="steps" file="steps.mako"/>\
// Attention for many queries. A work-item gives ${block_rows} rows a lane each, and takes ${block_keys} keys at once.
//
//     keys (${step} at a time) x queries (${depth} x ${block_rows} lanes)  ->  weights
//     values (${step} columns at a time) x weights (${block_keys} x ${block_rows} lanes)  ->  sums
${kernel.signature} {
    ${kernel.pointers}

    ${steps.enter_head()}
    ${steps.find_rows()}
    ${steps.share_keys()}
    ${lanes.find_limits()}

    ${lanes.declare("queries", padded, block_rows)}
    ${lanes.declare("sums", padded, block_rows)}
    ${lanes.declare("staged", max(block_rows, block_keys), padded)}
    ${lanes.declare("peak", block_rows)}
    ${lanes.declare("total", block_rows)}
    ${lanes.stage(q, depth, "staged", "first_row", "last_row", block_rows, "scale")}
    ${lanes.transpose("staged", "queries", block_rows, depth)}
    ${lanes.clear("sums")}
    for (int r = 0; r < ${block_rows}; r++) peak[r] = ${softmax.lowest()}, total[r] = 0;
% if sinks:
    for (int row = first_row; row <= last_row; row++) {
        ${softmax.start_with_sink("peak[row - first_row]", "total[row - first_row]", "row")}\
    }
% endif

    for (int key = begin; key < end; key += ${block_keys}) {
        ${scores.survey()}
        ${lanes.declare("weights", block_keys, block_rows)}
        ${lanes.stage(k, depth, "staged", "key", "end - 1", capture(lanes.whole_steps))}
        ${lanes.meet("weights", "staged", "queries", depth)}
        ${lanes.hook()}

        ${vec} fade[${vectors}];
        ${update_softmax()}
        ${lanes.stage(v, value_depth, "staged", "key", "end - 1", "count")}
        ${vec.mask} is_wild = 0;
        for (int j = open; j < count; j++) {
            for (int d = 0; d < ${value_depth}; d += ${vec.width}) {
                is_wild |= !(fabs(${vec.vload("staged[j] + d")}) < INFINITY);
            }
        }
        if (has_true_${vec.mask.tag}(is_wild)) {
            ${weigh_with_care()}\
        } else {
            ${lanes.weigh("sums", "weights", "staged", value_depth, fades=True)}
        }
    }

    ${lanes.transpose("sums", "staged", value_depth, block_rows)}
    for (int row = first_row; row <= last_row; row++) {
        const int r = row - first_row;
        <%steps:each_vector depth="${value_depth}" args="cut">\
            ${softmax.finish(vec.vload("staged[r] + d"), "total[r]", "row", cut)}\
        </%steps:each_vector>
        ${softmax.keep_stats("peak[r]", "total[r]", "row")}
    }
}
<%def name="update_softmax()">\
% for n in range(vectors):
    ${vec} top${n} = ${lanes.load("peak", n)}, added${n} = 0;
% endfor
    for (int j = 0; j < count; j++) {
% for n in range(vectors):
        const ${vec} score${n} = ${lanes.load("weights[j]", n)};
        top${n} = score${n} > top${n} ? score${n} : top${n};
% endfor
    }
    for (int j = 0; j < count; j++) {
% for n in range(vectors):
        const ${vec} weight${n} = normal_exp_${vec.tag}(${lanes.load("weights[j]", n)} - top${n});
        ${lanes.store(f"weight{n}", "weights[j]", n)}
        added${n} += weight${n};
% endfor
    }
% for n in range(vectors):
    fade[${n}] = normal_exp_${vec.tag}(${lanes.load("peak", n)} - top${n});
    ${lanes.add("total", n, f"added{n}", f"fade[{n}]")}
    ${lanes.store(f"top{n}", "peak", n)}
% endfor
</%def>\
<%def name="weigh_with_care()">\
    // A weight of zero would not hide a value that is not finite.
    for (int d = 0; d < ${value_depth}; d++) {
        for (int n = 0; n < ${vectors}; n++) {
            ${vec} sum = 0;
            for (int j = 0; j < count; j++) {
                const ${vec} weight = ${lanes.load("weights[j]", "n")};
                sum += (weight != 0 ? (${vec})staged[j][d] : ${vec.constant(0)}) * weight;
            }
            ${lanes.add("sums[d]", "n", "sum", "fade[n]")}
        }
    }
</%def>\
