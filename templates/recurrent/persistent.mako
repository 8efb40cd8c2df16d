## A work-group of `items` owns `group_rows` sequences. It also takes the arguments of cell.mako.
<%page args="kernel, is_backward, v, rows, vectors, items"/>\
<%namespace name="cells" file="cell.mako"/>\
// All the steps of a recurrent layer.
${kernel.signature} {
    ${kernel.pointers}

    const int first_row = get_group_id(0) * group_rows, last_row = min(first_row + group_rows, batch);
    const int first_col = ${times("get_local_id(0)", v.width) if items > 1 else 0};
    for (int taken = 0; taken < steps; taken++) {
        const int step = is_reversed ? steps - 1 - taken : taken;
% for stage in (each_cell, product) if is_backward else (product, each_cell):
        ${stage()}\
    % if items > 1:
        barrier(CLK_GLOBAL_MEM_FENCE);
    % endif
% endfor
    }
}
<%def name="each_cell()">\
    for (int row = first_row; row < last_row; row++) {
        int col = first_col;
        for (; col <= hidden - ${v.width}; col += ${items * v.width}) {
            ${cells.compute(None)}\
        }
% if v.width > 1:
        if (col < hidden) {
            const int count = hidden - col;
            ${cells.compute("count")}\
        }
% endif
    }
</%def>\
<%def name="product()">\
    for (int panel = 0; panel < N; panel += ${vectors * items * v.width}) {
        for (int row = first_row; row < last_row; row += ${rows}) {
            ${tile(*(("gates", "kept") if is_backward else ("kept", "gates")))}\
        }
    }
</%def>\
## Rows past the last repeat it, and are not stored.
<%def name="tile(source, target)">\
    global const float *right = panels + (long)panel * K + first_col;
% for m in range(rows):
    global const float *left${m} = ${source} + (long)min(${plus("row", m)}, last_row - 1) * K;
    ${v} ${", ".join(f"sum{m}_{n} = 0" for n in range(vectors))};
% endfor
    #pragma unroll 2
    for (int k = 0; k < K; k++, right += ${vectors * items * v.width}) {
% for n in range(vectors):
        const ${v} weight${n} = ${v.load(plus("right", n * items * v.width))};
% endfor
% for m in range(rows):
    % for n in range(vectors):
        sum${m}_${n} += left${m}[k] * weight${n};
    % endfor
% endfor
    }
% for n in range(vectors):
    {
        const int col = ${plus("panel", "first_col", n * items * v.width)};
    % for m in range(rows):
        if (col < N && ${plus("row", m)} < last_row) {
            global float *result = ${target} + (long)${grouped(plus("row", m))} * N + col;
        % if is_backward:
            sum${m}_${n} += read_${v.tag}(result, N - col);
        % endif
            write_${v.tag}(sum${m}_${n}, result, N - col);
        }
    % endfor
    }
% endfor
</%def>\
