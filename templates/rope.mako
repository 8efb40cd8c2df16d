<%namespace name="stream" file="/common/stream.mako"/>\
// Turns pairs of columns, ${width} at a time. A row of the grid is a block of tokens and heads, because
// a pair's rate serves every token, and its sine and cosine every head.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int first_token = row % token_blocks * block_tokens, first_head = row / token_blocks * block_heads;
        const ${vec.of(i64)} pair = col + ${vec.of(i64).lane_numbers};
% if vec.scalar.size == 8:
        const ${vec} rate = pow((${vec})theta, -convert_${vec}(pair) / cols);
% else:
        const ${vec.of(i64).unsigned} rate = turns_of_${vec.of(i64).tag}(pair * (log_theta / cols));
% endif
        for (int token = first_token; token < min(first_token + block_tokens, tokens); token++) {
% if vec.scalar.size == 8:
            const ${vec} angle = rate * (double)(position + token), sine = sin(angle), cosine = cos(angle);
% else:
            ${vec} cosine;
            const ${vec} sine = sine_cosine_${vec.tag}(rate * (ulong)(position + token), &cosine);
% endif
            for (int head = first_head; head < min(first_head + block_heads, heads); head++) {
% if interleaved:
                ${neighbours(count and f"2 * {count}", count and f"2 * {count} - {width}")}
% else:
                const ${vec} a = ${read("col", count)};
                const ${vec} b = ${read("col + cols", count)};
                ${write("a * cosine - b * sine", "col", count)}
                ${write("b * cosine + a * sine", "col + cols", count)}
% endif
            }
        }\
    </%stream:each_vector>
}
<%def name="neighbours(low_count, high_count)">\
    const ${vec} low = ${read("2 * col", low_count)};
    const ${vec} high = ${read(f"2 * col + {width}", high_count)};
% if width > 1:
    const ${vec} a = (${vec})(low.even, high.even), b = (${vec})(low.odd, high.odd);
% else:
    const ${vec} a = low, b = high;
% endif
    const ${vec} even = a * cosine - b * sine, odd = b * cosine + a * sine;
    ${write(woven(0), "2 * col", low_count)}
    ${write(woven(width), f"2 * col + {width}", high_count)}\
</%def>\
<%def name="woven(first)" buffered="True">\
${vec.join(vec.lane("odd" if n % 2 else "even", n // 2) for n in range(first, first + width))}\
</%def>\
<%def name="read(depth, count)">${vec.convert(x.read(width, "depth", count, depth=depth), x.type)}</%def>\
<%def name="write(value, depth, count)">\
${out.write(out.type.vector(width).convert(value, vec.scalar), width, "depth", count, depth=depth)}\
</%def>\
