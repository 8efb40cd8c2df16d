## The gradients of attention for a group of `down` by `across` items. One that holds rows writes `delta`, `dq` and
## `dmask`. One that `holds_keys` runs after it, and writes `dk` and `dv`. `delta` has each row's y . dy and residue.
<%page args="kernel, vec, real, q, k, v, dy, y, lse, delta, dq, dk, dv, dmask, windowed, softcap, depth, value_depth,
             line, value_line, holds_keys, down, across, item_held, item_walked, cells, block_rows, block_keys"/>\
<%namespace name="group" file="group.mako"/>\
<%namespace name="scores" file="scores.mako"/>\
<%namespace name="steps" file="steps.mako"/>\
// The gradients of attention's ${"keys and values" if holds_keys else "queries"}, through local memory.
// A group of ${down} x ${across} work-items meets ${block_rows} rows with ${block_keys} keys at a time.
//
//     weights = exp(k . q - lse)                 dv += weights x dy
//     slopes = weights * (v . dy - y . dy)       dk += slopes x q,  dq += slopes x k
${kernel.signature} {
    ${kernel.pointers}

    ${steps.enter_head()}
    ${group.enter()}
    // Odd lengths put the lines in different banks.
    local ${vec} held[${down * item_held}][${line}], value_held[${down * item_held}][${value_line}];
    local ${vec} staged[${across * item_walked}][${max(line, value_line)}];
    local ${real} weights[${down * item_held}][${(across * item_walked | 1)}];

    ${hold_keys() if holds_keys else hold_rows()}\
    ${group.declare_sums("sum", depth)}
    for (int start = begin; start < end; start += ${across * item_walked}) {
        const int count = min(${across * item_walked}, end - start);
% for w in range(item_walked):
    % if holds_keys:
        const int place${w} = ${plus("start + lane", w * across)};
        ${find_row(w, f"min(place{w}, end - 1)", f"place{w} < end ? length : 0")}\
        const ${real} residue${w} = ${steps.read_one(delta, f"row{w}", 1)};
    % else:
        const int key${w} = ${plus("start + lane", w * across)};
    % endif
% endfor
        ${group.survey("start")}\
        ${stage_walked(dy if holds_keys else v, value_depth)}
        barrier(CLK_LOCAL_MEM_FENCE);
        ${group.meet("slope", "value_held", value_depth)}
        barrier(CLK_LOCAL_MEM_FENCE);
        ${stage_walked(q, depth, "value *= scale;") if holds_keys else stage_walked(k, depth)}
        barrier(CLK_LOCAL_MEM_FENCE);
        ${group.meet("score", "held", depth)}
        barrier(CLK_LOCAL_MEM_FENCE);

% for cell in cells if softcap else ():
        const ${real} cap_slope${cell.name} = ${scores.cap_slope(real, f"score{cell.name}")};
% endfor
        ${group.hook()}\
        ${find_slopes()}\
        <%group:each_place lines="${across * item_walked}" depth="${depth}">\
            staged[j][c] = finite_or_zero_${vec.tag}(staged[j][c]);\
        </%group:each_place>
        ${add_walked("sum", depth)}
% if holds_keys:

        ${stage_walked(dy, value_depth, capture(hide_blind_row))}
    % for cell in cells:
        ${group.weight(cell)} = weight${cell.name};
    % endfor
        ${add_walked("value_sum", value_depth)}
% endif
    }

% for h in range(item_held):
    % if holds_keys:
    if (key${h} < keys) {
        ${write_sums(dk, "sum", depth, h, f"key{h}")}\
        ${write_sums(dv, "value_sum", value_depth, h, f"key{h}")}\
    }
    % else:
    if (${plus("first_row + own", h)} < rows) {
        ${write_sums(dq, "sum", depth, h, f"row{h}", "scale")}\
    }
    % endif
% endfor
}
<%def name="hold_rows()">\
    ${steps.find_rows()}
    ${steps.share_keys()}
    ${group.stage(q, depth, "held", block_rows, "first_row", "last_row", "value *= scale;")}
    ${group.stage(dy, value_depth, "value_held", block_rows, "first_row", "last_row")}
    for (int row = first_row + item; row <= last_row; row += ${down * across}) {
        ${steps.find_line(y, "row", "y_line")}
        ${steps.find_line(dy, "row", "dy_line")}
        ${vec} products = 0;
        <%steps:each_vector depth="${value_depth}" args="cut">\
            products += ${steps.read(dy, "dy_line", "d", cut)} * ${steps.read(y, "y_line", "d", cut)};\
        </%steps:each_vector>
        ${steps.write_one(delta, f"lane_sum_{vec.tag}(products)", "row")}
    }
% if dmask:
    for (int row = first_row; row <= last_row; row++) {
        for (int key = item; key < keys; key += ${down * across}) ${dmask.write("0", 1, "key", head=0)}
    }
% endif
    barrier(CLK_GLOBAL_MEM_FENCE);
% for h in range(item_held):
    ${find_row(h, f"min({plus('first_row + own', h)}, last_row)", "end")}\
% endfor
    ${find_residues()}\
</%def>\
<%def name="find_residues()">\
    int coarse_end = begin;
    for (int row = first_row; row <= last_row; row++) {
        const ${real} shift = ${steps.read_one(lse, "row")};
        if (${steps.is_coarse("shift")}) coarse_end = end;
    }
    ${real} ${", ".join(f"residue{h} = 0" for h in range(item_held))};
    for (int start = begin; start < coarse_end; start += ${across * item_walked}) {
        const int ${", ".join(f"key{w} = {plus('start + lane', w * across)}" for w in range(item_walked))};
        ${stage_walked(k, depth)}
        barrier(CLK_LOCAL_MEM_FENCE);
        ${group.meet("score", "held", depth)}
        barrier(CLK_LOCAL_MEM_FENCE);
        ${group.read_biases()}\
        ${group.hook()}\
% for cell in cells:
        residue${cell.row} += normal_exp_${real.tag}(score${cell.name} - shift${cell.row});
% endfor
    }
% for h in range(item_held):
    weights[${plus("own", h)}][lane] = residue${h};
% endfor
    barrier(CLK_LOCAL_MEM_FENCE);
% for h in range(item_held):
    residue${h} = 0;
    for (int j = 0; begin < coarse_end && j < ${across}; j++) residue${h} += weights[${plus("own", h)}][j];
    ${steps.take_residue(f"residue{h}", f"shift{h}", f"row{h}")}
    if (lane == 0 && ${plus("first_row + own", h)} < rows) ${steps.write_one(delta, f"residue{h}", f"row{h}", 1)}
% endfor
</%def>\
<%def name="hold_keys()">\
    const int first_key = ${times("block", block_keys)}, last_key = min(first_key + ${block_keys}, length) - 1;
    const int ${", ".join(f"key{h} = {plus('first_key + own', h)}" for h in range(item_held))};
    // The queries that see any of these keys.
    const int queries = last_key < first_key ? 0 : rows / gqa_heads;
    const int first_query = clamp(first_key + 1 - length + ahead, 0, queries);
    const int end_query = ${"clamp(last_key + 1 - length + behind, 0, queries)" if windowed else "queries"};
    ${steps.share("first_query * gqa_heads", "end_query * gqa_heads")}
    if (begin < end) {
        ${group.stage(k, depth, "held", block_keys, "first_key", "last_key")}
        ${group.stage(v, value_depth, "value_held", block_keys, "first_key", "last_key")}
    }
    ${group.declare_sums("value_sum", value_depth)}\
</%def>\
<%def name="find_row(n, row, end)">\
    ${group.find_row(n, row, end)}\
    const ${real} shift${n} = ${steps.read_one(lse, f"row{n}")}, delta${n} = ${steps.read_one(delta, f"row{n}")};
</%def>\
<%def name="stage_walked(array, array_depth, then=None)">\
${group.stage(array, array_depth, "staged", across * item_walked, "start", "end - 1", then)}\
</%def>\
<%def name="hide_blind_row()">\
if (${steps.may_be_blind(capture(steps.read_one, lse, "row"), "row")}) value = ${steps.blind_dy("value", 0)};\
</%def>\
<%def name="find_slopes()">\
% for cell in cells:
    const bool is_hidden${cell.name} = score${cell.name} == -INFINITY;
    const ${real} weight${cell.name} = is_hidden${cell.name} ? 0 : \
normal_exp_${real.tag}(score${cell.name} - shift${cell.row} - residue${cell.row});
    slope${cell.name} = is_hidden${cell.name} ? 0 : weight${cell.name} * (slope${cell.name} - delta${cell.row});
    % if softcap:
    ${group.weight(cell)} = is_hidden${cell.name} ? 0 : slope${cell.name} * cap_slope${cell.name};
    % else:
    ${group.weight(cell)} = slope${cell.name};
    % endif
    % if dmask:
    if (${plus("first_row + own", cell.row)} < rows && key${cell.key} < end) {
        ${dmask.write(f"slope{cell.name}", 1, "key", head=0, row=f"row{cell.row}", key=f"key{cell.key}")}
    }
    % endif
% endfor
</%def>\
## A block's terms are added up first, so that the error of a long sum grows slowly.
<%def name="add_walked(name, array_depth)">\
    barrier(CLK_LOCAL_MEM_FENCE);
    ${group.declare_sums(f"{name}_part", array_depth)}\
    ${group.weigh(f"{name}_part", array_depth)}
    <%group:each_sum depth="${array_depth}" args="h, c">${name}${h}_${c} += ${name}_part${h}_${c};</%group:each_sum>\
    barrier(CLK_LOCAL_MEM_FENCE);\
</%def>\
<%def name="write_sums(array, name, array_depth, h, row, factor=1)">\
    <%group:each_column depth="${array_depth}" args="c, cut">\
        ${steps.write(array, times(f"{name}{h}_{c}", factor), row, "d", cut)}\
    </%group:each_column>\
</%def>\
