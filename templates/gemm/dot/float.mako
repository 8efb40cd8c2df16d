## Multiply-add in floats. It also serves as the portable integer dot: a short run of integer products is exact.
## Every dot has these defs.
<%page args="tile"/>

<%def name="piece(rhs, tile, v, j)" buffered="True">${rhs.value(tile, v, j)}</%def>
<%def name="accumulate(sum, left, right)" buffered="True">${sum} += ${left} * ${right};</%def>
<%def name="as_integer(sum)" buffered="True">convert_${i32.vector(tile.width)}(${sum})</%def>
