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
% if index_size:
    long offsets[${index_size}];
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
                ${fetch_weights()}\
                ${t.piece} *staged = ${staged_quad()};
    % for j in range(t.dot.pieces):
        % for v in range(t.vectors):
                staged[${j * t.vectors + v}] = ${tile.unpacked(t, v, j)};
        % endfor
    % endfor
            }
        }
% endif
% if index_size:
        ${lhs.index(t)}
% endif

        ${t.total} *carried = totals;
        for (int row = first_row; row < last_row; row += ${t.rows}) {
% if index_size:
            ${lhs.locate_indexed(t)}\
            if (!is_indexed) {
                ${lhs.locate(t)}\
                ${lhs.stage(t, *steps)}
            }
% else:
            ${lhs.locate(t)}\
            ${lhs.stage(t, *steps) if lhs_size else ""}
% endif
            ${each_col()} {
                ${tile.declare_totals()}
% if not rhs_size:
                ${rhs.locate(t)}\
% endif
% if index_size:
                if (is_indexed) {
                    long offset = offsets[0];
                    <%tile:segments begin="begin" end="min(end, length)" step="${1}">\
                        ${multiply(lhs.indexed, 1)}\
                        offset = offsets[k - begin + 1];  // a turn early, or LLVM hoists every broadcast and spills
                    </%tile:segments>
                } else {
                    ${each_quad()}
                }
% else:
                ${each_quad()}
% endif
                if (begin > 0) {
                    #pragma unroll
                    for (int i = 0; i < ${t.size}; i++) total[i] += carried[i];
                }
% if turned:
                #pragma unroll
                for (int i = 0; i < ${t.size}; i++) carried[i] = total[i];
                if (end == K) {
                    ${tile.finish_turned("carried", turned)}
                }
% else:
                ${tile.finish_on_cpu("carried", "end == K")}
% endif
                if (K > block_depth) carried += ${t.size};
            }
        }
    }
}
<%def name="each_quad()">\
    <%tile:segments begin="begin" end="end">\
% if lhs_size:
        const ${t.dot.piece.c} *left = lhs_tile + (long)(k - begin) * ${steps[1]};
% else:
        ${lhs.fetch(t)}\
% endif
        ${multiply(staged_left if lhs_size else lhs.piece, t.dot.pieces)}\
    </%tile:segments>\
</%def>\
<%def name="multiply(left, pieces)">\
% if rhs_size:
    const ${t.piece} *right = ${staged_quad()};
% else:
    ${fetch_weights()}\
% endif
    ${tile.multiply(left, staged_right if rhs_size else tile.unpacked, pieces)}\
</%def>\
<%def name="fetch_weights()">\
    ${rhs.prefetch_rows(t, "k + block_depth") if prefetch else ""}\
    ${rhs.fetch(t)}\
</%def>\
<%def name="each_k()" buffered="True">for (int k = begin; k < end; k += 4)</%def>\
<%def name="each_col()" buffered="True">for (int col = first_col; col < last_col; col += ${t.cols})</%def>\
<%def name="staged_quad()" buffered="True">\
(${t.piece} *)((char *)rhs_block + ((long)(col - first_col) / ${t.cols} * block_depth + k - begin) * ${t.dot.pieces * t.vectors * t.piece.nbytes // 4})\
</%def>\
<%def name="staged_left(t, r, j)" buffered="True">left[${r * steps[0] + j * steps[1]}]</%def>\
<%def name="staged_right(t, v, j)" buffered="True">right[${j * t.vectors + v}]</%def>\
