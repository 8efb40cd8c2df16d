## Byte j of each word, as floats. An int8 byte is in two's complement.
<%def name="value(t, element, words, j)" filter="trim" buffered="True">
% if element.is_float:
${t.piece.convert(f"decode_{element.tag}x{t.width}({words} >> {8 * j} & 255)", f32)}
% else:
convert_${t.piece}(as_${i32.vector(t.width)}(${words} << ${24 - 8 * j}) >> 24)
% endif
</%def>
