<%inherit file="packed.mako"/>
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="fetch(t)"></%def>

<%def name="value(t, v, j)" filter="trim" buffered="True">
${t.piece.convert(b.panels.stored.vector(t.width).load(f"{parent.quad(v)} + {j * b.panels.panel}"), b.panels.stored)}
</%def>

## Where `span` columns lie side by side, for async_work_group_copy.
<%def name="address(col, k, span)" filter="trim" buffered="True">
${panels.column(b.panels, parent.column(col, span))} + (long)${k} * ${b.panels.panel}
</%def>
