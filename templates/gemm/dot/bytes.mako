## One instruction for four byte products: any `*_dot` of common/dots.mako.
<%page args="tile"/>

<%def name="piece(rhs, tile, v, j)" filter="trim" buffered="True">
${rhs.codes(tile, v)}${"" if tile.dot.takes_codes else " ^ 0x80808080"}
</%def>
<%def name="accumulate(sum, left, right)" filter="trim" buffered="True">
${sum} = ${tile.dot.name}_dot_${tile.sum.tag}(${sum}, ${right}, ${left});
</%def>
<%def name="as_integer(sum)" buffered="True">${sum}</%def>
