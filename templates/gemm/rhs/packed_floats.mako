<%inherit file="packed.mako"/>
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="fetch(tile)"></%def>

<%def name="value(tile, v, j)" filter="trim" buffered="True">
${tile.piece.convert(w.panels.stored.vector(tile.width).load(f"{parent.quad(v)} + {j * w.panels.panel}"), w.panels.stored)}
</%def>

## Where `span` columns lie side by side, for async_work_group_copy.
<%def name="address(col, k, span)" filter="trim" buffered="True">
${panels.column(w.panels, parent.column(col, span))} + (long)${k} * ${w.panels.panel}
</%def>
