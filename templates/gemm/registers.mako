<%namespace name="sums" file="sums.mako"/>\
<%namespace name="lhs" file="${context['lhs_file']}"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${sums.functions()}
// One work-item computes one block of the output, a register tile of ${tile.rows} x ${tile.cols} at a time.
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
    const int first_row = (down * tiles_down + min(down, taller_blocks)) * ${tile.rows};
    const int first_col = (across * tiles_across + min(across, wider_blocks)) * ${tile.cols};
    const int last_row = first_row + (tiles_down + (down < taller_blocks)) * ${tile.rows};
    const int last_col = first_col + (tiles_across + (across < wider_blocks)) * ${tile.cols};
    ${tile.total} totals[${tiles} * ${tile.size}];
% if lhs_size:
    ${tile.dot.piece.c} lhs_tile[${lhs_size}] __attribute__((aligned(64)));
% endif
% if index_size:
    long offsets[${index_size}];
% endif
% if rhs_size:
    ${tile.piece} rhs_block[${rhs_size}];
% endif

    for (int begin = 0; begin == 0 || begin < K; begin += block_depth) {
        const int end = min(begin + block_depth, K);
% if rhs_size:
        ${each_k() if not rhs_along_depth else each_col()} {
            ${each_col() if not rhs_along_depth else each_k()} {
                ${rhs.locate(tile)}\
                ${fetch_weights()}\
                ${tile.piece} *staged = ${staged_quad()};
    % for j in range(tile.dot.pieces):
        % for v in range(tile.vectors):
                staged[${j * tile.vectors + v}] = ${sums.unpacked(tile, v, j)};
        % endfor
    % endfor
            }
        }
% endif
% if index_size:
        ${lhs.index(tile)}
% endif

        ${tile.total} *carried = totals;
        for (int row = first_row; row < last_row; row += ${tile.rows}) {
% if index_size:
            ${lhs.locate_indexed(tile)}\
            if (!is_indexed) {
                ${lhs.locate(tile)}\
                ${lhs.stage(tile, *steps)}
            }
% else:
            ${lhs.locate(tile)}\
            ${lhs.stage(tile, *steps) if lhs_size else ""}
% endif
            ${each_col()} {
                ${sums.declare_totals()}
% if not rhs_size:
                ${rhs.locate(tile)}\
% endif
% if index_size:
                if (is_indexed) {
                    long offset = offsets[0];
                    <%sums:segments begin="begin" end="min(end, length)" step="${1}">\
                        ${multiply(lhs.indexed, 1)}\
                        offset = offsets[k - begin + 1];  // a turn early, or LLVM hoists every broadcast and spills
                    </%sums:segments>
                } else {
                    ${each_quad()}
                }
% else:
                ${each_quad()}
% endif
                if (begin > 0) {
                    #pragma unroll
                    for (int i = 0; i < ${tile.size}; i++) total[i] += carried[i];
                }
% if column:
                #pragma unroll
                for (int i = 0; i < ${tile.size}; i++) carried[i] = total[i];
                if (end == K) {
                    ${sums.finish_transposed("carried", column)}
                }
% else:
                ${sums.finish_on_cpu("carried", "end == K")}
% endif
                if (K > block_depth) carried += ${tile.size};
            }
        }
    }
}
<%def name="each_quad()">\
    <%sums:segments begin="begin" end="end">\
% if lhs_size:
        const ${tile.dot.piece.c} *left = lhs_tile + (long)(k - begin) * ${steps[1]};
% else:
        ${lhs.fetch(tile)}\
% endif
        ${multiply(staged_left if lhs_size else lhs.piece, tile.dot.pieces)}\
    </%sums:segments>\
</%def>\
<%def name="multiply(left, pieces)">\
% if rhs_size:
    const ${tile.piece} *right = ${staged_quad()};
% else:
    ${fetch_weights()}\
% endif
    ${sums.multiply(left, staged_right if rhs_size else sums.unpacked, pieces)}\
</%def>\
<%def name="fetch_weights()">\
    ${rhs.prefetch_rows(tile, "k + block_depth") if prefetch else ""}\
    ${rhs.fetch(tile)}\
</%def>\
<%def name="each_k()" buffered="True">for (int k = begin; k < end; k += 4)</%def>\
<%def name="each_col()" buffered="True">for (int col = first_col; col < last_col; col += ${tile.cols})</%def>\
<%def name="staged_quad()" buffered="True">\
(${tile.piece} *)((char *)rhs_block + ((long)(col - first_col) / ${tile.cols} * block_depth + k - begin) * ${tile.dot.pieces * tile.vectors * tile.piece.nbytes // 4})\
</%def>\
<%def name="staged_left(tile, r, j)" buffered="True">left[${r * steps[0] + j * steps[1]}]</%def>\
<%def name="staged_right(tile, v, j)" buffered="True">right[${j * tile.vectors + v}]</%def>\
