## A packed weight with the layout `b`, read along its rows: this product's k is the weight's n.
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="functions()">${panels.row_readers(b)}</%def>
<%def name="locate(t)"></%def>
<%def name="fetch(t)"></%def>

## The weight's padding columns hold zeros, so they serve as the padding of the last quad.
<%def name="value(t, v, j)" filter="trim" buffered="True">
${t.piece.join(f"convert_{t.accumulator.c}4({panels.row_quad(b, f'k + {j}', f'{t.col(v)} + {lane}')})" for lane in range(0, t.width, 4))}
</%def>
