## For work-groups of one item. Each `*_size` is that of a private array, or 0 where the config does without it.
## `lhs_steps` are as Lhs.staged_steps gives them. `column` is the vector of a transposed store, if there is one.
## `prefetch` is for plain weights, and `prefetch_block` for packed ones.
## `scaled_first` is the tile as it is loaded, where the weights are scaled as they are copied.
<%page args="kernel, tile, grid, lhs_file, rhs_file, block_tiles, lhs_size, lhs_steps, index_size, rhs_size,
             rhs_along_depth, rhs_has_stage, scaled_first, prefetch, prefetch_block, column"/>\
<%namespace name="place" file="grid.mako"/>\
<%namespace name="sums" file="sums.mako"/>\
<%namespace name="pairs" file="dot/pairs.mako"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="lhs" file="${context['lhs_file']}"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${lhs.functions()}
${rhs.functions(tile)}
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

    ${place.locate()}\
    // The first few blocks take one more tile than the others.
    const int first_row = ${times("down * tiles_down + min(down, taller_blocks)", tile.rows)};
    const int first_col = ${times("across * tiles_across + min(across, wider_blocks)", tile.cols)};
    const int last_row = first_row + ${times("tiles_down + (down < taller_blocks)", tile.rows)};
    const int last_col = first_col + ${times("tiles_across + (across < wider_blocks)", tile.cols)};
    ${tile.total} totals[${block_tiles * tile.size}];
% if lhs_size:
    ${tile.dot.piece.c} lhs_tile[${lhs_size}] __attribute__((aligned(64)));
% endif
% if index_size:
    long offsets[${index_size}];
% endif
% if rhs_size:
    ${tile.piece} rhs_block[${rhs_size}];
% endif

    for (int begin = ${grid.first_k}; begin == 0 || begin < ${grid.last_k}; begin += block_depth) {
        const int end = min(begin + block_depth, ${grid.last_k});
% if rhs_size:
        ${let_weights_copy() if rhs_has_stage else copy_weights()}
% endif
% if index_size:
        ${lhs.index(tile)}
% endif

        ${tile.total} *carried = totals;
        for (int row = first_row; row < ${"min(last_row, M)" if grid.routing else "last_row"}; row += ${tile.rows}) {
            ${rhs.locate_next_block(tile) if prefetch_block else ""}\
% if index_size:
            ${lhs.locate_indexed(tile)}\
            if (!is_indexed) {
                ${lhs.locate(tile)}\
                ${lhs.stage(tile, *lhs_steps)}
            }
% else:
            ${lhs.locate(tile)}\
            ${lhs.stage(tile, *lhs_steps) if lhs_size else ""}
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
                        ${multiply(lhs.indexed, 1, sums.multiply)}\
                        offset = offsets[k - begin + 1];  // a step early, or LLVM hoists every broadcast and spills
                    </%sums:segments>
                } else {
                    ${each_quad()}
                }
% else:
                ${each_quad()}
% endif
                if (begin > ${grid.first_k}) {
                    #pragma unroll
                    for (int i = 0; i < ${tile.size}; i++) total[i] += carried[i];
                }
% if column:
                #pragma unroll
                for (int i = 0; i < ${tile.size}; i++) carried[i] = total[i];
                if (end == K) {
                    ${finish.transposed("carried", column)}
                }
% else:
                ${finish.on_cpu("carried", f"end == {grid.last_k}")}
% endif
                if (${"split_depth" if grid.is_split else "K"} > block_depth) carried += ${tile.size};
            }
        }
    }
}
<%def name="copy_weights()">\
    ${each_col() if rhs_along_depth else each_k()} {
        ${each_k() if rhs_along_depth else each_col()} {
            ${rhs.locate(tile)}\
            ${fetch_weights()}\
% if scaled_first:
            ${sums.declare_scales(scaled_first, tile.depth.group_of("k"))}\
% endif
            ${tile.piece} *copy = ${copied_quad()};
% for j in range(tile.dot.pieces):
    % for v in range(tile.vectors):
            copy[${j * tile.vectors + v}] = \
${(sums.dequantized if scaled_first else sums.unpacked)(scaled_first or tile, v, j)};
    % endfor
% endfor
        }
    }\
</%def>\
<%def name="let_weights_copy()">\
    for (int col = first_col, vector = 0; col < last_col; col += ${tile.width}, vector++) {
        ${tile.piece} *strip = rhs_block + ${plus(
            times(over("vector", tile.vectors), tile.vectors, "block_depth"), modulo("vector", tile.vectors)
        )};
        ${rhs.stage(tile)}
    }\
</%def>\
<%def name="each_quad()">\
    <%sums:segments begin="begin" end="end" step="${tile.dot.depth}">\
% if tile.dot.takes_pairs:
        <%pairs:multiply args="keep">${take_quad(keep)}</%pairs:multiply>\
% else:
        ${take_quad(sums.multiply)}\
% endif
    </%sums:segments>\
</%def>\
<%def name="take_quad(use)">\
% if lhs_size:
    const ${tile.dot.piece.c} *left = lhs_tile + ${times("(long)(k - begin)", lhs_steps[1])};
% else:
    ${lhs.fetch(tile)}\
% endif
    ${multiply(copied_left if lhs_size else lhs.piece, tile.dot.pieces, use)}\
</%def>\
<%def name="multiply(left, pieces, use)">\
% if rhs_size:
    const ${tile.piece} *right = ${copied_quad()};
% else:
    ${fetch_weights()}\
% endif
    ${use(left, copied_right if rhs_size else sums.unpacked, pieces)}\
</%def>\
<%def name="fetch_weights()">\
    ${rhs.prefetch_rows(tile, "k + block_depth") if prefetch else ""}\
    ${rhs.fetch(tile)}\
    ${rhs.prefetch_next_block(tile) if prefetch_block else ""}\
</%def>\
<%def name="each_k()" buffered="True">for (int k = begin; k < end; k += 4)</%def>\
<%def name="each_col()" buffered="True">for (int col = first_col; col < last_col; col += ${tile.cols})</%def>\
<%def name="copied_quad()" buffered="True">\
(${tile.piece} *)((char *)rhs_block + ${times(
    f"{over('(long)(col - first_col)', tile.cols)} * block_depth + k - begin",
    tile.dot.pieces * tile.vectors * tile.piece.nbytes // 4,
)})\
</%def>\
<%def name="copied_left(tile, r, j)" buffered="True">left[${r * lhs_steps[0] + j * lhs_steps[1]}]</%def>\
<%def name="copied_right(tile, v, j)" buffered="True">right[${j * tile.vectors + v}]</%def>\
