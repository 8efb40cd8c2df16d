## 8-bit codes on x86 without VNNI. A quad is two pieces of two shorts: its even k, then its odd k.

<%def name="piece(rhs, tile, v, j)" buffered="True">(${rhs.codes(tile, v)})${" >> 8" * j} & 0x00ff00ff</%def>
<%def name="accumulate(sum, left, right)" buffered="True">${sum} = add_short_pairs_${tile.sum.tag}(${sum}, ${right}, ${left});</%def>
<%def name="as_integer(sum)" buffered="True">${sum}</%def>
