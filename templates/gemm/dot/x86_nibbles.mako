## Codes of 4 to 6 bits on x86 without VNNI. A sum is two 16-bit halves until its run ends.
<%page args="tile"/>

<%def name="piece(rhs, tile, v, j)" buffered="True">${rhs.codes(tile, v)}</%def>
<%def name="accumulate(sum, left, right)" filter="trim" buffered="True">
${sum} = add_byte_pairs_${tile.sum.tag}(${sum}, ${right}, ${left});
</%def>
<%def name="as_integer(sum)" buffered="True">short_pairs_${tile.sum.tag}(as_${tile.piece}(${sum}), 0x00010001)</%def>
