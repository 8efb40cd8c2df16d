## One instruction for four byte products: VNNI, dp4a or cl_khr_integer_dot_product.
<%page args="tile"/>

<%def name="piece(rhs, tile, v, j)" buffered="True">${rhs.codes(tile, v)}</%def>
<%def name="accumulate(sum, left, right)" filter="trim" buffered="True">
${sum} = ${tile.dot.name}_dot_${tile.sum.tag}(${sum}, ${right}, ${left});
</%def>
<%def name="as_integer(sum)" buffered="True">${sum}</%def>
