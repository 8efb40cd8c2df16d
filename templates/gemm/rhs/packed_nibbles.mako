## Packed weights of 4 to 6 bits. One vector of words gives two vectors of weights: its low nibbles and its high ones.
<%page args="w"/>
<%inherit file="packed.mako"/>
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="fetch(tile)">\
% for v in range(0, tile.vectors, 2):
    const ${u32.vector(tile.width)} words${v} = ${_load(tile, parent.quad(v))};
    % if w.panels.format.high_bits:
    const ${u32.vector(tile.width)} high${v} = ${_load(tile, plus(f"strip{v}", panels.high_words(w.panels, "k")))};
        % for half in range(2):
    const ${u32.vector(tile.width)} codes${v + half} = (${_nibbles(v + half)}) | \
(high${v} >> ${panels.high_shift(w.panels, "k", half)} & ${panels.high_mask(w.panels)}) << 4;
        % endfor
    % endif
% endfor
</%def>

<%def name="value(tile, v, j)" filter="trim" buffered="True">
% if w.panels.format.high_bits:
${_decoded(tile, f"codes{v}", 8 * j)}
% else:
${_decoded(tile, f"words{v - v % 2}", 8 * j + 4 * (v % 2))}
% endif
</%def>

<%def name="_decoded(tile, words, first)" filter="trim" buffered="True">
${tile.unpacking or "code_value"}_${tile.piece.tag}(${words}, ${first}, ${w.panels.format.bits}\
${", w_quads >> 31" if tile.unpacking == "code_in_mantissa" else ""})
</%def>

<%def name="codes(tile, v)" buffered="True">${f"codes{v}" if w.panels.format.high_bits else _nibbles(v)}</%def>

<%def name="_nibbles(v)" buffered="True">${f"words{v - 1} >> 4" if v % 2 else f"words{v}"} & 0x0f0f0f0f</%def>

<%def name="_load(tile, pointer)" buffered="True">*(global const ${u32.vector(tile.width)} *)(${pointer})</%def>
