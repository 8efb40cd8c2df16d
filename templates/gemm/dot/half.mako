## Multiply-add in half. The loaders' floats hold float16 values, so converting them back is exact, and costs nothing.
<%page args="tile"/>

<%def name="piece(rhs, tile, v, j)" buffered="True">convert_${tile.piece}(${rhs.value(tile.in_floats, v, j)})</%def>
<%def name="accumulate(sum, left, right)" filter="trim" buffered="True">
% if tile.dot.sum.size == 2:
${sum} = mad(${left}, ${right}, ${sum});
% else:
## The stand-in, for a driver without half.
${sum} = nearest_f16x${tile.width}(${sum} + ${left} * ${right});
% endif
</%def>
