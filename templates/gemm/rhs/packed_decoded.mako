## Packed weights whose codes have 2 or 3 bits, or index a table. One vector of words gives two vectors of weights.
<%page args="w"/>
<%inherit file="packed.mako"/>
<%namespace name="panels" file="/pack/panels.mako"/>
<%namespace name="tables" file="/pack/tables.mako"/>

<%def name="fetch(tile)">\
% if w.float_table:
    ${tables.declare(w.float_table)}
% endif
% for v in range(0, tile.vectors, 2):
    const ${u32.vector(tile.width)} words${v} = ${_load(tile, parent.quad(v))};
    % if w.panels.format.high_bits:
    const ${u32.vector(tile.width)} high${v} = ${_load(tile, plus(f"strip{v}", panels.high_words(w.panels, "k")))};
    % endif
    % for half in range(2 * w.panels.format.is_integer):
    const ${u32.vector(tile.width)} codes${v + half} = ${_operands(tile, v, half)};
    % endfor
% endfor
</%def>

## The unsigned bytes that a dot takes.
<%def name="_operands(tile, v, half)" filter="trim" buffered="True">
% if w.panels.format.values:
${tables.operands(w.panels.format, tile.width, f"words{v}{' >> 4' * half} & 0x0f0f0f0f")}
% else:
${panels.narrow_codes(w.panels, f"words{v}", f"high{v}", "k", half)}
% endif
</%def>

<%def name="value(tile, v, j)" filter="trim" buffered="True">
% if not w.float_table:
code_value_${tile.piece.tag}(codes${v}, ${8 * j}, ${w.panels.format.operand_bits})
% elif w.panels.format.values:
${tile.piece.convert(tables.floats(tile.width, f"words{v - v % 2} >> {8 * j + 4 * (v % 2)}"), f32)}
% else:
${tile.piece.convert(tables.floats(tile.width, f"codes{v} >> {8 * j}"), f32)}
% endif
</%def>

<%def name="codes(tile, v)" buffered="True">codes${v}</%def>

<%def name="_load(tile, pointer)" buffered="True">*(global const ${u32.vector(tile.width)} *)(${pointer})</%def>
