## The factor [K, K] and the errors [N, K] are kept in square tiles, with their columns in the order of the ranks:
##
##     [block of rows][panel of columns][column][row]
##
## The factor has only the tiles on and below its diagonal. `owed` is one more panel: for each of its elements,
## the sum over the finished panels. A vector `v` always lies across rows, which never mix.
<%page args="side"/>

<%def name="at(matrix, block, panel)" filter="trim" buffered="True">
${matrix} + ((long)${grouped(block)} * panels + ${panel}) * ${side * side}
</%def>

<%def name="owed(block)" filter="trim" buffered="True">
owed + (long)${block} * ${side * side}
</%def>

## Declares `block` and `row`, the first within it, for a kernel whose items take one vector of rows each.
<%def name="locate(v)">\
    const int block = first_block + get_global_id(0) / ${side // v.width};
    const int row = ${times(f"get_global_id(0) % {side // v.width}", v.width)};
    if (block >= blocks) return;\
</%def>
