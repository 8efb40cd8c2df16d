## Byte j of each word, as floats. An int8 byte is in two's complement.

<%def name="value(tile, element, words, j)" filter="trim" buffered="True">
% if element.is_float:
${tile.piece.convert(f"decode_{element.tag}x{tile.width}({f'{words} >> {8 * j}' if j else words} & 255)", f32)}
% else:
convert_${tile.piece}(as_${i32.vector(tile.width)}(${f"{words} << {24 - 8 * j}" if j < 3 else words}) >> 24)
% endif
</%def>
