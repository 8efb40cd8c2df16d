## Packed 4-bit weights. One vector of words gives two vectors of weights: its low nibbles and its high ones.
<%inherit file="packed.mako"/>

<%def name="fetch(tile)">\
% for v in range(0, tile.vectors, 2):
    const ${u32.vector(tile.width)} words${v} = *(global const ${u32.vector(tile.width)} *)(${parent.quad(v)});
% endfor
</%def>

<%def name="value(tile, v, j)" filter="trim" buffered="True">
nibble_${tile.piece.tag}(words${v - v % 2}, ${8 * j + 4 * (v % 2)})
</%def>

<%def name="codes(tile, v)" filter="trim" buffered="True">
% if v % 2:
words${v - 1} >> 4 & 0x0f0f0f0f
% else:
words${v} & 0x0f0f0f0f
% endif
</%def>
