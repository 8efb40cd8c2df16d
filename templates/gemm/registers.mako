<%namespace name="tile" file="tile.mako"/>\
<%namespace name="lhs" file="${context['lhs_file']}"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${tile.functions()}
// One work-item computes one block of the output, a register tile of ${t.rows} x ${t.cols} at a time.
//
//                       block_depth        +----+----+----+
//                                          |    |    |    |  the block's weights stay in the L2 cache
//                     +-------------+      +----+----+----+
//     these rows stay | - - - - - - |      |tile| -> | -> |
//     in the L1 cache +-------------+      +----+----+----+
//                     |             |      | -> | -> | -> |  totals carry each tile to the next K block
//                     +-------------+      +----+----+----+
${kernel.signature} {
    ${kernel.pointers}

    // The first few blocks take one more tile than the others.
    const int across = get_global_id(0), down = get_global_id(1), batch = get_global_id(2);
    const int first_row = (down * tiles_down + min(down, taller_blocks)) * ${t.rows};
    const int first_col = (across * tiles_across + min(across, wider_blocks)) * ${t.cols};
    const int last_row = first_row + (tiles_down + (down < taller_blocks)) * ${t.rows};
    const int last_col = first_col + (tiles_across + (across < wider_blocks)) * ${t.cols};
    ${t.total} totals[${tiles} * ${t.size}];
% if lhs_size:
    ${t.dot.piece.c} lhs_tile[${lhs_size}] __attribute__((aligned(64)));
% endif
% if rhs_size:
    ${t.piece} rhs_block[${rhs_size}];
% endif

    for (int begin = 0; begin == 0 || begin < K; begin += block_depth) {
        const int end = min(begin + block_depth, K);
% if rhs_size:
        ${each_k() if not rhs_along_depth else each_col()} {
            ${each_col() if not rhs_along_depth else each_k()} {
                ${rhs.locate(t)}\
                ${rhs.fetch(t)}\
                ${t.piece} *staged = ${staged_quad()};
    % for j in range(t.dot.pieces):
        % for v in range(t.vectors):
                staged[${j * t.vectors + v}] = ${tile.unpacked(t, v, j)};
        % endfor
    % endfor
            }
        }
% endif

        ${t.total} *total = totals;
        for (int row = first_row; row < last_row; row += ${t.rows}) {
% if lhs_size:
            ${lhs.stage(t, *steps)}
% else:
            ${lhs.locate(t)}
% endif
            ${each_col()} {
                if (begin == 0) {
                    for (int i = 0; i < ${t.size}; i++) total[i] = 0;
                }
% if not rhs_size:
                ${rhs.locate(t)}\
% endif
                <%tile:segments begin="begin" end="end">\
% if lhs_size:
                    const ${t.dot.piece.c} *left = lhs_tile + (long)(k - begin) * ${steps[1]};
% else:
                    ${lhs.fetch(t)}\
% endif
% if rhs_size:
                    const ${t.piece} *right = ${staged_quad()};
% else:
                    ${rhs.fetch(t)}\
% endif
                    ${tile.multiply(staged_left if lhs_size else lhs.piece, staged_right if rhs_size else tile.unpacked)}\
                </%tile:segments>
                if (end == K) {
                    ${tile.finish_all()}
                }
                if (K > block_depth) total += ${t.size};
            }
        }
    }
}
<%def name="each_k()" buffered="True">for (int k = begin; k < end; k += 4)</%def>\
<%def name="each_col()" buffered="True">for (int col = first_col; col < last_col; col += ${t.cols})</%def>\
<%def name="staged_quad()" buffered="True">\
rhs_block + (col - first_col) / ${t.cols} * (block_depth / 4 * ${t.dot.pieces * t.vectors}) + ((uint)(k - begin) >> 2) * ${t.dot.pieces * t.vectors}L\
</%def>\
<%def name="staged_left(t, r, j)" buffered="True">left[${r * steps[0] + j * steps[1]}]</%def>\
<%def name="staged_right(t, v, j)" buffered="True">right[${j * t.vectors + v}]</%def>\
