## `direct` is the config. A load takes four of the `stored` type, along K on the left and `along_depth` on the right.
<%page args="kernel, tile, grid, lhs_file, rhs_file, direct, stored, along_depth"/>\
<%namespace name="place" file="grid.mako"/>\
<%namespace name="sums" file="sums.mako"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="lhs" file="${context['lhs_file']}"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${sums.extensions()}\
// Each work-item reads the operands of its ${tile.rows} x ${tile.cols} outputs where they lie.
// A work-group is ${direct.items_down} x ${direct.items_across} items, which share rows and columns through the cache.
${kernel.signature} {
    ${kernel.pointers}

    ${place.locate()}\
    const int item_down = ${plus(times("down", direct.items_down), over("get_local_id(0)", direct.items_across))};
    const int item_across = \
${plus(times("across", direct.items_across), modulo("get_local_id(0)", direct.items_across))};
    const int row = ${times("item_down", tile.rows)}, col = item_across * ${tile.cols};
    if (row >= M || col >= N) return;

    ${sums.declare_totals()}
    ${sums.declare()}
    int k = ${grid.first_k};
    if (col + ${tile.cols} <= N) {
        ${aligned_steps([f"left{r}" for r in range(tile.rows)], range(0, tile.cols, 1 if along_depth else 4))}\
    }
    ${lhs.locate(tile)}\
    ${rhs.locate(tile)}\
    for (; k < ${grid.last_k}; k += 4) {
        ${lhs.fetch(tile)}\
        ${rhs.fetch(tile)}\
        ${sums.multiply(lhs.piece, sums.unpacked)}\
        ${sums.restart() if tile.dot.has_short_sums else ""}\
    }
    ${"" if tile.dot.has_short_sums else sums.fold()}\
    ${finish.inside()}
}
<%def name="aligned_steps(lefts, columns)">\
    // Mesa moves a vector in one piece only if it is aligned, and is slow to compute addresses from indices.
    global const char ${", ".join(f"*{name}" for name in [*lefts, *(f"right{c}" for c in columns)])};
% for r, left in enumerate(lefts):
    {
        const int row = ${plus(times("item_down", tile.rows), r)};
        ${lhs.locate(tile.resized(1, 1, 4))}\
        ${lhs.chunk(tile)}
        ${left} = (global const char *)chunk;
    }
% endfor
% for c in columns:
    {
        const int col = ${plus(times("item_across", tile.cols), c)};
        ${rhs.chunk(4)}
        right${c} = (global const char *)chunk;
    }
% endfor
% if along_depth:
    const long step = ${stored.nbytes};
% else:
    const long step = (long)${rhs.depth_stride()} * ${stored.scalar.size};
% endif
    const size_t addresses = ${" | ".join(f"(size_t){name}" for name in [*lefts, *(f"right{c}" for c in columns)])};
    const bool is_aligned = (addresses | step) % ${stored.nbytes} == 0;
    if (is_aligned) for (; k <= min(${grid.last_k}, length) - ${direct.depth}; k += ${direct.depth}) {
% for quad in range(direct.depth // 4):
        {
    % for r, left in enumerate(lefts):
            const float4 quad${r} = ${load(plus(left, quad * stored.nbytes))};
    % endfor
    % for j in range(1 if along_depth else 4):
        % for c in columns:
            const float4 weights${j}_${c} = ${load(f"right{c}")};
            right${c} += step;
        % endfor
    % endfor
            ${sums.multiply(loaded_left, loaded_right)}\
        }
% endfor
        ${", ".join(f"{left} += {direct.depth * stored.scalar.size}" for left in lefts)};
        ${sums.restart() if tile.dot.has_short_sums else ""}\
    }
</%def>\
<%def name="load(pointer)" filter="trim" buffered="True">
% if stored.scalar.size == 4:
*(global const float4 *)${grouped(pointer)}
% else:
from_bits_${stored.tag}(*(global const ushort4 *)${grouped(pointer)})
% endif
</%def>\
<%def name="loaded_left(tile, r, j)" buffered="True">quad${r}.s${j}</%def>\
<%def name="loaded_right(tile, v, j)" filter="trim" buffered="True">
% if along_depth:
${tile.piece.join(f"weights0_{4 * v + lane}.s{j}" for lane in range(4))}
% else:
${tile.piece.convert(f"weights{j}_{4 * v}", f32)}
% endif
</%def>\
