## 4-bit codes on x86 without VNNI. A sum is two 16-bit halves until its run ends.

<%def name="piece(rhs, t, v, j)" buffered="True">${rhs.codes(t, v)}</%def>
<%def name="accumulate(sum, left, right)" buffered="True">${sum} = add_byte_pairs_${t.sum.tag}(${sum}, ${right}, ${left});</%def>
<%def name="as_integer(sum)" buffered="True">short_pairs_${t.sum.tag}(as_${t.piece}(${sum}), 0x00010001)</%def>
