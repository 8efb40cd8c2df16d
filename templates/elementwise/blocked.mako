## Expressions over blocks of rows and columns. The `transposed` sources have a stride of one from row to row.
<%page args="kernel, fusion, transposed, width, index"/>\
// Computes expressions over a block, in tiles of ${width} x ${width}. An operand whose columns are adjacent in memory
// is read down them, and transposed in registers:
//
//     | | | |      -------
//     | | | |  ->  -------
//     | | | |      -------
${kernel.signature} {
    ${kernel.pointers}

    const ${index} group = get_group_id(0), batch = group / groups_across / groups_down;
    const ${index} own = get_local_id(0), stacked = ${kernel.local_size[0]} / abreast;
    const ${index} first_row = (group / groups_across % groups_down * stacked + own / abreast) * block_rows;
    const ${index} first_col = (group % groups_across * abreast + own % abreast) * block_cols;
    const ${index} last_row = min(first_row + block_rows, rows), last_col = min(first_col + block_cols, cols);
    for (${index} top = first_row; top < last_row; top += ${width}) {
        const ${index} bottom = min(top + ${width}, last_row);
        ${index} col = first_col;
% if transposed:
        for (; top + ${width} <= last_row && col + ${width} <= last_col; col += ${width}) {
    % for operand in transposed:
            ${operand.type.vector(width)} ${operand.name}_tile[${width}];
            #pragma unroll
            for (int i = 0; i < ${width}; i++) {
                global const ${operand.type.stored} *column = ${operand.at(row="top", col="col + i")};
                prefetch_${operand.type.tag}x1(column + ${128 // operand.type.size});
                ${operand.name}_tile[i] = ${operand.read_at("column", width, "row")};
            }
            transpose_block_${operand.type.vector(width).tag}(${operand.name}_tile);
    % endfor
            #pragma unroll
            for (int i = 0; i < ${width}; i++) {
                const ${index} row = top + i;
                ${fusion.statements(width, "col", None, {a.name: f"{a.name}_tile[i]" for a in transposed})}
            }
        }
% endif
        const ${index} edge = col;
        for (${index} row = top; row < bottom; row++) {
            for (col = edge; col + ${width} <= last_col; col += ${width}) {
                ${fusion.statements(width, "col")}
            }
% if width > 1:
            if (col < last_col) {
                const int count = last_col - col;
                ${fusion.statements(width, "col", "count")}
            }
% endif
        }
    }
}
