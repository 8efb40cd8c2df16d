## A work-item holds `rows` rows by `vectors` vectors of one head's state for all the tokens. A work-group is `splits`
## lines of `columns` items. Those that share the same columns add up their sums through local memory.
## `cols_left` and `rows_left` are C text for what remains of the head, or None where no vector can pass its end.
<%page args="kernel, q, k, v, log_decay, beta, state, y, lengths, is_checked, vec, vectors, rows, columns, splits,
    key_width, value_width, rows_left, cols_left, is_unrolled"/>\
// The gated delta rule. A token's output follows from the old state, so one sweep gives both k @ S and q @ S.
${kernel.signature} {
    ${kernel.pointers}

    const int batch = get_group_id(0) / head_groups / heads, head = get_group_id(0) / head_groups % heads;
    const int key_head = head / heads_for_key;
    const int own = ${modulo("get_local_id(0)", columns)}, split = ${over("get_local_id(0)", columns)};
    const int across = ${times("get_group_id(0) % head_groups", columns)} + own;
    const int first_row = split * ${rows}, col = ${times("across", vectors * vec.width)};
% if lengths:
    const long given = ${lengths.read(1, "batch")};
    const int length = clamp(given, 0L, (long)tokens);
    % if is_checked:
    if (length != given) *bad_length = 1;
    % endif
% else:
    const int length = tokens;
% endif
% if splits > 1:
    // Tokens take the two halves in turn, so one barrier is enough for each.
    local ${vec} shared[2][${splits}][${2 * vectors}][${columns}];
    local float shared_overlap[2][${splits}];
% endif

    ${vec} held[${rows}][${vectors}];
    <%self:each_row step="1">\
% for n in range(vectors):
        held[i][${n}] = first_row + i < ${key_width} ? ${read(state, state.at(col=0, row="first_row + i"), n)} : 0;
% endfor
    </%self:each_row>

    for (int token = 0; token < length; token++) {
        float4 overlaps = 0;  // q . k
% for n in range(vectors):
        ${vec} recalled${n} = 0, answer${n} = 0;
% endfor
        <%self:each_row step="4">\
            const float4 key = ${four(k)}, query = ${four(q)};
            overlaps += key * query;
% for lane in range(4):
    % for n in range(vectors):
            recalled${n} += key.s${lane} * held[${plus("i", lane)}][${n}];
            answer${n} += query.s${lane} * held[${plus("i", lane)}][${n}];
    % endfor
% endfor
        </%self:each_row>
        float overlap = overlaps.x + overlaps.y + overlaps.z + overlaps.w;
% if splits > 1:
        ${sum_over_splits()}
% endif

        const float decay = exp(${log_decay.read(1, "token")}), rate = ${beta.read(1, "token")};
% for n in range(vectors):
        const ${vec} delta${n} = rate * (${read(v, v.at(col=0), n)} - decay * recalled${n});
        ${write(y, f"decay * answer{n} + overlap * delta{n}", n, "split == 0")}
% endfor
        <%self:each_row step="4">\
            const float4 key = ${four(k)};
% for lane in range(4):
    % for n in range(vectors):
            held[${plus("i", lane)}][${n}] *= decay;
            held[${plus("i", lane)}][${n}] += key.s${lane} * delta${n};
    % endfor
% endfor
        </%self:each_row>
    }

    for (int token = length + split; token < tokens; token += ${splits}) {
% for n in range(vectors):
        ${write(y, vec.constant(0), n)}
% endfor
    }
    <%self:each_row step="1">\
        const int row = first_row + i;
% for n in range(vectors):
        ${write(state, f"held[i][{n}]", n, f"row < {key_width}")}
% endfor
    </%self:each_row>
}
<%def name="each_row(step)">\
% if is_unrolled:
    #pragma unroll
% endif
    for (int i = 0; i < ${rows}; i += ${step}) {
        ${caller.body()}\
    }\
</%def>\
<%def name="four(array)">\
${array.read_from(array.at(head="key_head", row=0), 4, "row", "first_row + i", rows_left)}\
</%def>\
<%def name="read(array, base, n)">\
${array.read_from(base, vec.width, "col", plus("col", n * vec.width), cols_left[n])}\
</%def>\
<%def name="write(array, value, n, *conditions)">\
if (${" && ".join([*conditions, f"col < {value_width - n * vec.width}"])}) {
    ${array.write(value, vec.width, "col", cols_left[n], col=plus("col", n * vec.width))}
}\
</%def>\
<%def name="sum_over_splits()">\
    const int turn = token & 1;
% for n in range(vectors):
    shared[turn][split][${2 * n}][own] = recalled${n};
    shared[turn][split][${2 * n + 1}][own] = answer${n};
    recalled${n} = answer${n} = 0;
% endfor
    if (own == 0) shared_overlap[turn][split] = overlap;
    overlap = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int other = 0; other < ${splits}; other++) {
% for n in range(vectors):
        recalled${n} += shared[turn][other][${2 * n}][own];
        answer${n} += shared[turn][other][${2 * n + 1}][own];
% endfor
        overlap += shared_overlap[turn][other];
    }\
</%def>\
