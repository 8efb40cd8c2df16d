<%inherit file="packed.mako"/>
<%namespace name="words" file="words.mako"/>

<%def name="fetch(t)">\
% for v in range(t.vectors):
    const ${u32.vector(t.width)} words${v} = *(global const ${u32.vector(t.width)} *)(${parent.quad(v)});
% endfor
</%def>

<%def name="value(t, v, j)" filter="trim" buffered="True">
${words.value(t, b.panels.format.element, f"(words{v} ^ 0x80808080)" if offset else f"words{v}", j)}
</%def>

<%def name="codes(t, v)" buffered="True">words${v}</%def>
