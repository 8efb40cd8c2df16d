## Packed 8-bit weights: a word holds four k of one column.
<%page args="w"/>
<%inherit file="packed.mako"/>
<%namespace name="words" file="words.mako"/>

<%def name="fetch(tile)">\
% for v in range(tile.vectors):
    const ${u32.vector(tile.width)} words${v} = *(global const ${u32.vector(tile.width)} *)(${parent.quad(v)});
% endfor
</%def>

<%def name="value(tile, v, j)" filter="trim" buffered="True">
${words.value(tile, w.panels.format.element, f"(words{v} ^ 0x80808080)" if w.panels.format.offset else f"words{v}", j)}
</%def>

<%def name="codes(tile, v)" buffered="True">words${v}</%def>
