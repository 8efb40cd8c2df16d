## Rotary position embedding. `width` is a multiple of the lanes of `vec`. Without the accessor `positions` there is
## a scalar `position`; without `frequencies` a scalar `theta` in float64, or else `log_theta`.
## `x` and `out` find a row; `source` and `target` go along it. The angles of `held` tokens are kept at a time.
<%page args="kernel, width, vec, x, out, source, target, positions, frequencies, interleaved, held, prefetched"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
// Rotates pairs of columns, in spans of ${width}. A row of the grid is a block of one sequence's tokens and heads,
// because a pair's rate serves every token, and its sine and cosine every head.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int first_token = row % token_blocks * block_tokens;
% if positions:
        const int first_head = row / token_blocks % head_blocks * block_heads;
        const int sequence = row / token_blocks / head_blocks;
        const long position = ${positions.read(1, "sequence")};
% else:
        const int first_head = row / token_blocks * block_heads;
% endif
% if count and width > vec.width:
        const int vectors = ${over(plus(count, vec.width - 1), vec.width)};
% else:
        const int vectors = ${width // vec.width};
% endif
        ${find_rates(count)}\
        const int last_token = min(first_token + block_tokens, tokens);
        for (int start = first_token; start < last_token; start += ${held}) {
            const int held = ${f"min({held}, last_token - start)" if held > 1 else 1};
            ${find_angles()}\
            for (int head = first_head; head < min(first_head + block_heads, heads); head++) {
                for (int t = 0; t < held; t++) {
                    const int token = start + t;
                    global const ${x.type.stored} *source = ${x.at()};
                    global ${out.type.stored} *target = ${out.at()};
                    int i = 0;
                    for (; i < ${over(count, vec.width) if count else "vectors"}; i++) {
                        ${rotate(None)}
                    }
% if count and vec.width > 1:
                    if (i < vectors) {
                        const int left = ${count} % ${vec.width};
                        ${rotate("left")}
                    }
% endif
                }
            }
        }\
    </%stream:each_vector>
}
## A pair's angle for each position: radians in float64, or else revolutions in fixed point.
<%def name="find_rates(count)">\
    ${vec if vec.scalar.size == 8 else vec.of(i64).unsigned} rate[${width // vec.width}];
% if frequencies:
    ${vec} frequency[${width // vec.width}];
% endif
    for (int i = 0; i < vectors; i++) {
        const int pair = col + ${times("i", vec.width)};
% if frequencies:
        frequency[i] = ${vec.convert(frequencies.read(vec.width, "pair", count and "cols - pair"), frequencies.type)};
        rate[i] = ${"frequency[i]" if vec.scalar.size == 8 else f"revolutions_of_{vec.tag}(frequency[i])"};
% else:
        const ${vec.of(i64)} pairs = pair + ${vec.of(i64).lane_numbers};
    % if vec.scalar.size == 8:
        rate[i] = real_power_${vec.tag}((${vec})theta, -convert_${vec}(pairs) / cols);
    % else:
        rate[i] = revolutions_of_power_${vec.of(i64).tag}(pairs * (log_theta / cols));
    % endif
% endif
    }
</%def>\
## Interleaved pairs get their factors column by column, so that the heads need no shuffles across a vector.
<%def name="find_angles()">\
    ${vec} cosines[${held}][${width // vec.width}][${1 + interleaved}], \
sines[${held}][${width // vec.width}][${1 + interleaved}];
    for (int t = 0; t < held; t++) {
        const ulong steps = ((ulong)position + start + t) * direction;
        for (int i = 0; i < vectors; i++) {
% if vec.scalar.size == 8:
            const ${vec} angle = rate[i] * (double)(long)steps;
            const ${vec} sine = sin_${vec.tag}(angle), cosine = cos_${vec.tag}(angle);
% else:
            ${vec} cosine, sine = sine_cosine_${vec.tag}(rate[i] * steps, &cosine);
    % if frequencies:
            sine = isfinite(frequency[i]) ? sine : NAN;
    % endif
% endif
% for part in range(1 + interleaved):
            cosines[t][i][${part}] = ${woven("cosine", "cosine", part) if interleaved else "cosine"};
            sines[t][i][${part}] = ${woven("(-sine)", "sine", part) if interleaved else "sine"};
% endfor
        }
    }
</%def>\
<%def name="rotate(count)">\
% if kernel.is_mesa_gpu and width == vec.width:
    const int i = 0;  // as a constant, it keeps the factors in registers
% endif
    const int pair = col + ${times("i", vec.width)};
% for array, line in prefetched:
    % for depth in ("2 * pair", f"2 * pair + {vec.width}") if interleaved else ("pair", "pair + cols"):
    prefetch_${array.type.tag}x1(\
${plus(line.at(depth=depth), array.offset("head", 1) if held > 1 else array.offset("token", 4))});
    % endfor
% endfor
% if interleaved:
    ${rotate_neighbours(count and f"2 * {count}", count and f"2 * {count} - {vec.width}")}\
% else:
    const ${vec} a = ${read("pair", count)};
    const ${vec} b = ${read("pair + cols", count)};
    ${write("a * cosines[t][i][0] - b * sines[t][i][0]", "pair", count)}
    ${write("b * cosines[t][i][0] + a * sines[t][i][0]", "pair + cols", count)}\
% endif
</%def>\
<%def name="rotate_neighbours(low_count, high_count)">\
    const ${vec} low = ${read("2 * pair", low_count)};
    const ${vec} high = ${read(f"2 * pair + {vec.width}", high_count)};
    ${write(f"low * cosines[t][i][0] + {partners(0)} * sines[t][i][0]", "2 * pair", low_count)}
    ${write(f"high * cosines[t][i][1] + {partners(1)} * sines[t][i][1]", f"2 * pair + {vec.width}", high_count)}\
</%def>\
## The other column of each one's pair, in the first or the second of two vectors.
<%def name="partners(part)" buffered="True">\
${vec.join(
    vec.lane("high" if (n ^ 1) // vec.width else "low", (n ^ 1) % vec.width)
    for n in range(part * vec.width, (part + 1) * vec.width)
)}\
</%def>\
<%def name="woven(even, odd, part)" buffered="True">\
${vec.join(vec.lane(odd if n % 2 else even, n // 2) for n in range(part * vec.width, (part + 1) * vec.width))}\
</%def>\
<%def name="read(depth, count)">${vec.convert(source.read(vec.width, "depth", count, depth=depth), x.type)}</%def>\
<%def name="write(value, depth, count)">\
${target.write(vec.of(out.type).convert(value, vec.scalar), vec.width, "depth", count, depth=depth)}\
</%def>\
