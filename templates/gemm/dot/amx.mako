## The operands of gemm/amx.mako, which multiplies signed bytes.
<%page args="tile"/>

## Takes the offset from each code. No byte of the sum carries into the next.
<%def name="piece(rhs, tile, v, j)" filter="trim" buffered="True">
(${plus(f"({rhs.codes(tile, v)})", (128 - tile.weights.offset) * 0x01010101)}) ^ 0x80808080
</%def>
<%def name="as_integer(sum)" buffered="True">${sum}</%def>
