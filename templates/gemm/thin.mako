## `thin` is the config. A work-item that `walks` is alone in its group, and takes several tiles one after another.
## Where the group `interleaves`, neighbouring items share a tile; otherwise they take neighbouring tiles.
## Where it `shares_rows`, it quantizes them together, a chunk of K at a time.
<%page args="kernel, tile, grid, lhs_file, rhs_file, thin, interleaves, walks, shares_rows"/>\
<%namespace name="place" file="grid.mako"/>\
<%namespace name="sums" file="sums.mako"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="normed" file="normed.mako"/>\
<%namespace name="lhs" file="${context['lhs_file']}"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${normed.functions()}${lhs.functions()}
${rhs.functions(tile)}
// For a few rows: each work-item streams ${tile.cols} columns of the weights once, against ${tile.rows} row(s).
% if thin.splits > 1:
//
//     +------+------+
//     | item | item |  split 0     ${thin.splits} work-items share the K of a tile,
//     +------+------+              and add up their totals in local memory
//     | item | item |  split 1
//     +------+------+
% endif
${kernel.signature} {
    ${kernel.pointers}

    ${place.locate()}\
    const int row = ${times("down", tile.rows)};
    ${normed.prepare(tile)}\
    ${lhs.prepare(tile) if thin.quantize == "inside" or shares_rows else ""}\
    ${lhs.locate(tile)}
% if walks:
    const int first_col = across * item_cols, last_col = first_col + min(item_cols, N - first_col);
    for (int col = first_col; col < last_col; col += ${tile.cols}) {
        ${product()}
    }
% else:
    const int item = ${grid.item};
    const int column = ${over("item", thin.splits) if interleaves else modulo("item", thin.columns)};
    const int col = ${times(plus(times("across", thin.columns), "column"), tile.cols)};
    ${product()}
% endif
}
<%def name="product()">\
    ${rhs.locate(tile)}\
    ${sums.declare_totals()}
% if thin.splits == 1:
    ${over_k(stream)}
    % if walks:
    ${tile.total} kept[${tile.size}];
    ${finish.on_cpu("kept")}\
    % else:
    ${finish.inside()}\
    % endif
% else:
    const int split = ${modulo("item", thin.splits) if interleaves else over("item", thin.columns)};
    ${over_k(stream_own_stretches)}

    ${finish.shared(thin.splits, thin.columns, "column")}\
% endif
</%def>\
<%def name="over_k(take)">\
% if shares_rows:
    <%lhs:each_chunk tile="${tile}">${take("chunk", "chunk_end")}</%lhs:each_chunk>\
% else:
    ${take(grid.first_k, grid.last_k)}\
% endif
</%def>\
<%def name="stream_own_stretches(first_k, last_k)">\
    const int first = ${plus(first_k, "split * stretch")};
    for (int begin = first; begin < ${last_k}; begin += ${thin.splits} * stretch) {
        const int end = min(begin + stretch, ${last_k});
        ${stream("begin", "end")}
    }\
</%def>\
<%def name="stream(begin, end)">\
    <%sums:segments begin="${begin}" end="${end}"
                    first="${capture(rhs.prefetch_group, tile) if thin.prefetch else ''}">\
% if tile.unrolls_short_groups and tile.unrolls_groups:
        const long k = (long)group * ${tile.group} + 4 * quad;  // in 64 bits, the addresses differ by constants
% endif
% if thin.prefetch:
        ${rhs.prefetch(tile)}\
% endif
        ${lhs.fetch(tile)}\
        ${rhs.fetch(tile)}\
        ${sums.multiply(lhs.piece, sums.unpacked)}\
    </%sums:segments>\
</%def>\
