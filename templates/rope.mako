<%namespace name="stream" file="/common/stream.mako"/>\
// Turns pairs of columns, in spans of ${width}. A row of the grid is a block of tokens and heads, because
// a pair's rate serves every token, and its sine and cosine every head.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int first_token = row % token_blocks * block_tokens, first_head = row / token_blocks * block_heads;
        const int vectors = ${f"({count} + {vec.width - 1}) / {vec.width}" if count and width > vec.width else width // vec.width};
        ${vec if vec.scalar.size == 8 else vec.of(i64).unsigned} rate[${width // vec.width}];
        for (int i = 0; i < vectors; i++) {
            const ${vec.of(i64)} pair = col + i * ${vec.width} + ${vec.of(i64).lane_numbers};
% if vec.scalar.size == 8:
            rate[i] = real_power_${vec.tag}((${vec})theta, -convert_${vec}(pair) / cols);
% else:
            rate[i] = turns_of_${vec.of(i64).tag}(pair * (log_theta / cols));
% endif
        }
        for (int token = first_token; token < min(first_token + block_tokens, tokens); token++) {
            ${vec} sine[${width // vec.width}], cosine[${width // vec.width}];
            for (int i = 0; i < vectors; i++) {
% if vec.scalar.size == 8:
                const ${vec} angle = rate[i] * (double)(position + token);
                sine[i] = sin_${vec.tag}(angle);
                cosine[i] = cos_${vec.tag}(angle);
% else:
                sine[i] = sine_cosine_${vec.tag}(rate[i] * (ulong)(position + token), &cosine[i]);
% endif
            }
            for (int head = first_head; head < min(first_head + block_heads, heads); head++) {
                int i = 0;
                for (; i < ${f"{count} / {vec.width}" if count else "vectors"}; i++) {
                    ${turn(None)}
                }
% if count and vec.width > 1:
                if (i < vectors) {
                    const int left = ${count} % ${vec.width};
                    ${turn("left")}
                }
% endif
            }
        }\
    </%stream:each_vector>
}
<%def name="turn(count)">\
    const int pair = col + i * ${vec.width};
% for array in expected:
    % for depth in ("2 * pair", f"2 * pair + {vec.width}") if interleaved else ("pair", "pair + cols"):
    prefetch_${array.type.tag}x1(${array.at(token="token + 4", depth=depth)});
    % endfor
% endfor
% if interleaved:
    ${neighbours(count and f"2 * {count}", count and f"2 * {count} - {vec.width}")}\
% else:
    const ${vec} a = ${read("pair", count)};
    const ${vec} b = ${read("pair + cols", count)};
    ${write("a * cosine[i] - b * sine[i]", "pair", count)}
    ${write("b * cosine[i] + a * sine[i]", "pair + cols", count)}\
% endif
</%def>\
<%def name="neighbours(low_count, high_count)">\
    const ${vec} low = ${read("2 * pair", low_count)};
    const ${vec} high = ${read(f"2 * pair + {vec.width}", high_count)};
% if vec.width > 1:
    const ${vec} a = (${vec})(low.even, high.even), b = (${vec})(low.odd, high.odd);
% else:
    const ${vec} a = low, b = high;
% endif
    const ${vec} even = a * cosine[i] - b * sine[i], odd = b * cosine[i] + a * sine[i];
    ${write(woven(0), "2 * pair", low_count)}
    ${write(woven(vec.width), f"2 * pair + {vec.width}", high_count)}\
</%def>\
<%def name="woven(first)" buffered="True">\
${vec.join(vec.lane("odd" if n % 2 else "even", n // 2) for n in range(first, first + vec.width))}\
</%def>\
<%def name="read(depth, count)">${vec.convert(x.read(vec.width, "depth", count, depth=depth), x.type)}</%def>\
<%def name="write(value, depth, count)">\
${out.write(vec.of(out.type).convert(value, vec.scalar), vec.width, "depth", count, depth=depth)}\
</%def>\
