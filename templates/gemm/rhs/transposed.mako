## A packed weight with the layout `w`, read along its rows: this product's k is the weight's n.
<%page args="w"/>
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="functions(tile)">${panels.row_readers(w)}</%def>
<%def name="locate(tile)"></%def>
<%def name="fetch(tile)"></%def>

## The weight's padding columns hold zeros, so they serve as the padding of the last quad.
<%def name="value(tile, v, j)" filter="trim" buffered="True">
${tile.piece.join(
    f"convert_{tile.accumulator.c}4({panels.row_quad(w, plus('k', j), tile.col(v, lane))})"
    for lane in range(0, tile.width, 4)
)}
</%def>
