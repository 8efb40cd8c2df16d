## 8-bit codes on x86 without VNNI. A quad is two pieces of two shorts: its even k, then its odd k.
<%page args="tile"/>

<%def name="piece(rhs, tile, v, j)" filter="trim" buffered="True">
% if j:
${grouped(rhs.codes(tile, v))} >> 8 & 0x00ff00ff
% else:
${grouped(rhs.codes(tile, v))} & 0x00ff00ff
% endif
</%def>
<%def name="accumulate(sum, left, right)" filter="trim" buffered="True">
${sum} = add_short_pairs_${tile.sum.tag}(${sum}, ${right}, ${left});
</%def>
<%def name="as_integer(sum)" buffered="True">${sum}</%def>
