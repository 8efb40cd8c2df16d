## Arm's i8mm multiplies two rows by two columns, over two quads. So each pair of rows shares its two sums of a vector:
## the first has the left two columns of both rows, and the second the right two.
<%page args="tile"/>
<%namespace name="bytes" file="bytes.mako"/>

<%def name="piece(rhs, tile, v, j)" buffered="True">${bytes.piece(rhs, tile, v, j)}</%def>

## Adds the two quads at `k` to the sums. The body fetches one, and hands its operands to `keep`.
<%def name="multiply()">\
    ${tile.piece} lefts[${tile.rows // 2}], rights[2][${tile.vectors}];
    const int first_k = k;
% for quad, keep in enumerate((_keep_first, _keep_second)):
    {
        const int k = ${plus("first_k", 4 * quad)};
        ${caller.body(keep=keep)}\
    }
% endfor
% for v in range(tile.vectors):
    % for side, lanes in enumerate(("01", "23")):
    const ${tile.piece} b${side}_${v} = ${tile.piece.join(f"rights[{q}][{v}].s{n}" for n in lanes for q in range(2))};
        % for r in range(side, tile.rows, 2):
    sum${r}_${v} = i8mm_dot_${tile.sum.tag}(sum${r}_${v}, b${side}_${v}, lefts[${r // 2}]);
        % endfor
    % endfor
% endfor
</%def>

<%def name="_keep_first(left, right, pieces)">${_keep(0, left, right)}</%def>
<%def name="_keep_second(left, right, pieces)">${_keep(1, left, right)}</%def>

<%def name="_keep(quad, left, right)">\
% for r in range(tile.rows):
    lefts[${r // 2}].s${r % 2 * 2 + quad} = ${left(tile, r, 0)};
% endfor
% for v in range(tile.vectors):
    rights[${quad}][${v}] = ${right(tile, v, 0)};
% endfor
</%def>

<%def name="of_row(r, v)" buffered="True">\
${tile.sum.join(f"sum{r - r % 2 + side}_{v}.{'hi' if r % 2 else 'lo'}" for side in range(2))}\
</%def>
