## The gradients of attention with a lane for each row. It needs groups of one item, and `dk` and `dv` of type `real`.
<%page args="kernel, vec, real, q, k, v, dy, y, lse, dq, dk, dv, dmask, softcap, depth, value_depth, vectors, step,
             padded, block_rows, block_keys"/>\
<%namespace name="lanes" file="lanes.mako"/>\
<%namespace name="scores" file="scores.mako"/>\
<%namespace name="steps" file="steps.mako"/>\
// The gradients of attention, in one pass. A work-item meets ${block_rows} rows with ${block_keys} keys at a time.
//
//     weights = exp(k . q - lse)                 dv += weights x dy
//     slopes = weights * (v . dy - y . dy)       dk += slopes x q,  dq += slopes x k
${kernel.signature} {
    ${kernel.pointers}

    ${steps.enter_head()}
    for (int row = 0; row < keys; row++) {
% for array, columns in (dk, depth), (dv, value_depth):
        <%steps:each_vector depth="${columns}" args="cut">\
            ${steps.write(array, vec.constant(0), "row", "d", cut)}\
        </%steps:each_vector>
% endfor
    }

    for (int first_row = split * ${block_rows}; first_row < rows; first_row += splits * ${block_rows}) {
        ${steps.find_last_row()}
        const int begin = ${scores.since("first_row")}, end = ${scores.until("last_row")};
        const int row_count = last_row + 1 - first_row;
        ${lanes.find_limits()}
        ${hold_rows()}
        ${find_residues()}
        for (int key = begin; key < end; key += ${block_keys}) {
            ${scores.survey()}
            ${lanes.declare("k_lines", block_keys, padded)}
            ${lanes.declare("v_lines", block_keys, padded)}
            ${lanes.declare("weights", block_keys, block_rows)}
            ${lanes.declare("slopes", block_keys, block_rows)}
            const int tiled = ${lanes.whole_steps()};
            ${lanes.stage(v, value_depth, "v_lines", "key", "end - 1", "tiled")}
            ${lanes.meet("slopes", "v_lines", "dy_lanes", value_depth)}
            ${lanes.stage(k, depth, "k_lines", "key", "end - 1", "tiled")}
            ${lanes.meet("weights", "k_lines", "q_lanes", depth)}
% if softcap:
            ${lanes.declare("dot_slopes", block_keys, block_rows)}  // the cap's slopes, and then `slopes` times them
% endif
            ${lanes.hook("dot_slopes" if softcap else None)}

            ${find_slopes()}
            ${add_to_keys(dv, value_depth, "weights", "dy_lines")}
            ${add_to_keys(dk, depth, "dot_slopes" if softcap else "slopes", "q_lines")}
            ${tame("k_lines", "count")}
            ${lanes.weigh("dq_lanes", "dot_slopes" if softcap else "slopes", "k_lines", depth)}
% if dmask:
            for (int r = 0; r < row_count; r++) {
                const int row = first_row + r;
                for (int j = 0; j < count; j++) ${write_dmask("slopes[j][r]", "key + j")}
            }
% endif
        }

        ${lanes.transpose("dq_lanes", "q_lines", depth, block_rows)}
        for (int row = first_row; row <= last_row; row++) {
            <%steps:each_vector depth="${depth}" args="cut">\
                ${steps.write(dq, f"{vec.vload('q_lines[row - first_row] + d')} * scale", "row", "d", cut)}\
            </%steps:each_vector>
        }
    }
}
## The rows' queries and `dy`, both as lines and with a lane for each row.
<%def name="hold_rows()">\
% for name in "q_lines", "dy_lines":
    ${lanes.declare(name, block_rows, padded)}
% endfor
% for name in "q_lanes", "dy_lanes", "dq_lanes":
    ${lanes.declare(name, padded, block_rows)}
% endfor
    ${lanes.declare("shift", block_rows)}
    ${lanes.declare("delta", block_rows)}
    bool has_coarse = false;
    ${lanes.stage(q, depth, "q_lines", "first_row", "last_row", block_rows, "scale")}
    ${lanes.stage(dy, value_depth, "dy_lines", "first_row", "last_row", block_rows)}
    for (int r = 0; r < ${block_rows}; r++) {
        const int row = min(first_row + r, last_row);
        shift[r] = ${steps.read_one(lse, "row")};
        has_coarse |= ${steps.is_coarse("shift[r]")};
        ${steps.find_line(y, "row")}
        ${vec} products = 0;
        <%steps:each_vector depth="${value_depth}" args="cut">\
            if (${steps.may_be_blind("shift[r]", "row")}) \
${vec.vstore(capture(steps.blind_dy, vec.vload("dy_lines[r] + d"), vec.constant(0)), "dy_lines[r] + d")};
            products += ${vec.vload("dy_lines[r] + d")} * ${steps.read(y, "line", "d", cut)};\
        </%steps:each_vector>
        delta[r] = lane_sum_${vec.tag}(products);
% if dmask:
        for (int key = 0; key < keys; key++) ${write_dmask("0", "key")}
% endif
    }
    ${lanes.transpose("q_lines", "q_lanes", block_rows, depth)}
    ${lanes.transpose("dy_lines", "dy_lanes", block_rows, value_depth)}
    ${tame("q_lines", "row_count")}
    ${lanes.clear("dq_lanes")}
</%def>\
<%def name="find_residues()">\
    ${lanes.declare("residue", block_rows)}
    for (int r = 0; r < ${block_rows}; r++) residue[r] = 0;
    for (int key = begin; has_coarse && key < end; key += ${block_keys}) {
        ${scores.survey()}
        ${lanes.declare("k_lines", block_keys, padded)}
        ${lanes.declare("weights", block_keys, block_rows)}
        ${lanes.stage(k, depth, "k_lines", "key", "end - 1", capture(lanes.whole_steps))}
        ${lanes.meet("weights", "k_lines", "q_lanes", depth)}
        ${lanes.hook()}
        for (int n = 0; n < ${vectors}; n++) {
            ${vec} total = 0;
            for (int j = 0; j < count; j++) {
                total += normal_exp_${vec.tag}(${lanes.load("weights[j]", "n")} - ${lanes.load("shift", "n")});
            }
            ${lanes.add("residue", "n", "total", 1)}
        }
    }
    for (int r = 0; has_coarse && r < ${block_rows}; r++) \
${steps.take_residue("residue[r]", "shift[r]", "min(first_row + r, last_row)")}
</%def>\
<%def name="find_slopes()">\
    for (int j = 0; j < count; j++) {
% for n in range(vectors):
        const ${vec} score${n} = ${lanes.load("weights[j]", n)};
        const ${vec} weight${n} = \
normal_exp_${vec.tag}(score${n} - ${lanes.load("shift", n)} - ${lanes.load("residue", n)});
        const ${vec} slope${n} = weight${n} * (${lanes.load("slopes[j]", n)} - ${lanes.load("delta", n)});
        ${lanes.store(f"score{n} == -INFINITY ? {vec.constant(0)} : weight{n}", "weights[j]", n)}
        ${lanes.store(f"score{n} == -INFINITY ? {vec.constant(0)} : slope{n}", "slopes[j]", n)}
    % if softcap:
        const ${vec} dot_slope${n} = slope${n} * ${lanes.load("dot_slopes[j]", n)};
        ${lanes.store(f"score{n} == -INFINITY ? {vec.constant(0)} : dot_slope{n}", "dot_slopes[j]", n)}
    % endif
% endfor
    }
</%def>\
<%def name="tame(lines, count)">\
    for (int j = 0; j < ${count}; j++) {
        for (int d = 0; d < ${depth}; d += ${vec.width}) {
            ${vec.vstore(f"finite_or_zero_{vec.tag}({vec.vload(f'{lines}[j] + d')})", f"{lines}[j] + d")};
        }
    }\
</%def>\
## Adds the rows' `lines` under `factors` to the block's keys in `array`.
<%def name="add_to_keys(array, array_depth, factors, lines)">\
    <%steps:each_span depth="${array_depth}" span="${vectors * vec.width}" args="columns">\
        for (int j = 0; j < count; j += ${step}) {
            ${lanes.multiply("r", "row_count", factors + "[{}][r]", "j", f"{lines}[r] + d", -(-columns // vec.width))}
% for i in range(step):
            if (${plus("j", i)} < count) {
                const int row = ${plus("key + j", i)};
                ${steps.find_line(array, "row")}
    % for n, c in enumerate(range(0, columns, vec.width)):
                ${add_vector(array, f"tile{i}_{n}", plus("d", c), array_depth if c + vec.width > columns else None)}
    % endfor
            }
% endfor
        }\
    </%steps:each_span>\
</%def>\
<%def name="add_vector(array, value, d, cut)">\
${steps.write(array, f"{capture(steps.read, array, 'line', d, cut)} + {value}", "row", d, cut)}\
</%def>\
<%def name="write_dmask(value, key)">${dmask.write(value, 1, "key", head=0, key=key)}</%def>\
