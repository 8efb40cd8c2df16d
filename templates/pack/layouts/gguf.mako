## Rows of GGUF's blocks, seen along n and byte. `block` is a row of clkern/formats/gguf_blocks.py.
<%page args="data, block, format, zero_word"/>

<%def name="functions()"></%def>

<%def name="words(name, n, k)">\
    uint ${name} = ${zero_word};
    if (${n} < N) {
        const int code = ${k} % ${block.weights};
        const long start = ${_start(k, block.weights)};
        ${name} ${"^=" if format.element else "="} ${_part(n, block.codes[0])};
% for bits in block.codes[1:]:
        ${name} |= (${_part(n, bits)}) << ${format.low_bits};
% endfor
    }\
</%def>

## The bits of four codes, one in each byte of a word.
<%def name="_part(n, bits)" filter="trim" buffered="True">
% if bits.run == 1:
as_uint((uchar4)(${_read(n, bits.byte("code"))} >> ${bits.shift("code")}) >> (uchar4)(0, 1, 2, 3)) & ${_mask(bits)}
% elif bits.per_byte > 1:
as_uint(${_read(n, bits.byte("code"), 4)}) >> ${bits.shift("code")} & ${_mask(bits)}
% else:
as_uint(${_read(n, bits.byte("code"), 4)})
% endif
</%def>

## The quad whose bits come lowest in their bytes writes those bytes.
<%def name="write_strip(words, count)">\
    const int code = first_k % ${block.weights};
    const long start = ${_start("first_k", block.weights)};
% for bits, below in zip(block.codes, (0, format.low_bits)):
    % if bits.per_byte == 1:
    ${words("word", "first_n", "first_k")}
    ${_write(f"as_uchar4(word ^ {zero_word})", "first_n", bits.byte("code"), 4)}
    % else:
    if (${bits.shift("code")} == 0) {
        uint bytes = 0;
        for (int k = first_k, shift = 0; shift < 8; k += ${max(4, bits.run)}, shift += ${_shift_step(bits)}) {
            ${words("word", "first_n", "k")}
            bytes |= (${f"word >> {below}" if below else "word"} & ${_mask(bits)}) << shift;
        }
        % if bits.run == 1:
        ${_write("bytes | bytes >> 7 | bytes >> 14 | bytes >> 21", "first_n", bits.byte("code"))}
        % else:
        ${_write("as_uchar4(bytes)", "first_n", bits.byte("code"), 4)}
        % endif
    }
    % endif
% endfor
</%def>

<%def name="find_scale(n, group)">\
    const float scale = decode_f16x1(${entry(*format.scales, n, group)});\
</%def>

<%def name="write_scale(value, n, group)">\
    const long start = ${_start(group, block.groups)};
    ${_write(f"as_uchar2((ushort)encode_f16x1({value}))", n, block.planes["scale"], 2)}\
</%def>

<%def name="entry(plane, n, group)" filter="trim" buffered="True">
% if plane.name not in block.planes and block.sub_scales:
${_sub_scale(n, _start(group, block.groups), modulo(group, block.groups), *block.sub_scales)}
% elif plane.name not in block.planes:
${_six_bits(n, _start(group, block.groups), modulo(group, 8), 4 * (plane in format.minimums))}
% elif not plane.type or plane.type.is_float:
as_ushort(${_read(n, block.planes[plane.name], 2, _start(group, block.groups))})
% else:
${_read(n, plus(modulo(group, block.groups), block.planes[plane.name]), 1, _start(group, block.groups))}
% endif
</%def>

<%def name="_sub_scale(n, start, index, low, high)" filter="trim" buffered="True">
((${_read(n, low.byte(index), 1, start)} >> ${low.shift(index)} & 15)
    + (${_read(n, high.byte(index), 1, start)} >> ${high.shift(index)} & 3) * 16 - 32)
</%def>

## Of the twelve bytes, four hold the first four sub-scales, and four the sub-minimums. The later ones have their low
## nibbles in the last four bytes, and their top bits above the first ones'. `side` is 0 for scales and 4 for minimums.
<%def name="_six_bits(n, start, index, side)" filter="trim" buffered="True">
(${index} < 4
    ? ${_read(n, plus(index, block.six_bits + side), 1, start)} & 63
    : (${_read(n, plus(index, block.six_bits + 4), 1, start)}${" >> 4" if side else " & 15"})
        | ${_read(n, plus(index, block.six_bits + side - 4), 1, start)} >> 6 << 4)
</%def>

<%def name="write_entries(entry)">\
    const int index = ${modulo("group", block.groups)};
    const long start = ${_start("group", block.groups)};
% for plane in (plane for plane in format.planes if plane.name in block.planes):
    % if not plane.type or plane.type.is_float:
    if (index == 0) ${_write(f"as_uchar2({entry(plane, 'n', 'group')})", "n", block.planes[plane.name], 2)}
    % else:
    ${_write(entry(plane, "n", "group"), "n", plus("index", block.planes[plane.name]))}
    % endif
% endfor
% for bits, below in zip(block.sub_scales, (0, 4)):
    if (${bits.shift("index")} == 0) {
        uint byte = 0;
        for (int other = group, shift = 0; shift < 8; other += ${bits.run}, shift += ${bits.bits}) {
            byte |= ((${entry(format.scales[1], "n", "other")} + 32) >> ${below} & ${(1 << bits.bits) - 1}) << shift;
        }
        ${_write("byte", "n", bits.byte("index"))}
    }
% endfor
% if block.six_bits is not None:
    if (index < 4) {
    % for side, name, plane in ((0, "scale", format.scales[1]), (4, "minimum", format.minimums[1])):
        const uchar later_${name} = ${entry(plane, "n", "group + 4")};
        ${_write(f"{entry(plane, 'n', 'group')} | later_{name} >> 4 << 6", "n", plus("index", block.six_bits + side))}
    % endfor
        ${_write("(later_scale & 15) | later_minimum << 4", "n", plus("index", block.six_bits + 8))}
    }
% endif
</%def>

<%def name="_start(index, count)" buffered="True">(long)${grouped(over(index, count))} * ${block.nbytes}</%def>
<%def name="_mask(bits)" buffered="True">${f"{((1 << bits.bits) - 1) * 0x01010101:#010x}"}</%def>
<%def name="_shift_step(bits)" buffered="True">${bits.bits * max(1, 4 // bits.run)}</%def>

<%def name="_read(n, byte, width=1, start='start')" filter="trim" buffered="True">
${data.read(width, "byte", n=n, byte=plus(start, byte))}
</%def>

<%def name="_write(value, n, byte, width=1)" filter="trim" buffered="True">
${data.write(value, width, "byte", n=n, byte=plus("start", byte))}
</%def>
