## Quantizes the `count` elements of `x` from `first` on, as `member` of a team, and hands the results to `sink`.
<%namespace name="rules" file="rules.mako"/>

<%def name="quantize(sink, is_real)">\
    ${v.mask} lanes = 0;
    for (long i = member * ${v.width}; i < count; i += ${team * v.width}) {
        lanes = max(lanes, magnitude_bits_${v.tag}(${values()}));
    }
    int largest = top_lane_${v.mask.tag}(lanes);
    ${share("largest", "shares", "max({}, {})")}
    ${rules.scale(f32.vector(1), to)}

    long sum = 0;
    for (long i = member * ${v.width}; i < count; i += ${team * v.width}) {
        const ${v} quotient = is_zero ? (${v})0 : ${kernel.exact_quotient(v, values(), f"({v})scale")};
        const ${v.mask} codes = ${rules.code(v, to, "quotient", truncates)};
        ${sink.write_codes()}
    }
    ${share("sum", "sum_shares", "{} + {}") if needs_sum else ""}
    if (member == 0 && ${is_real}) {
        ${sink.write_scale()}
    }
</%def>

<%def name="values()" filter="trim" buffered="True">
${v.convert(x.read_from(x.at(depth=0), v.width, "depth", "first + i", "count - i" if is_ragged else None), x.type)}
</%def>

<%def name="share(value, memory, combine)">\
% if team > 1:
    ${memory}[get_local_id(0)] = ${value};
    for (int reach = ${team // 2}; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < reach) {
            ${memory}[get_local_id(0)] = ${combine.format(f"{memory}[get_local_id(0)]", f"{memory}[get_local_id(0) + reach]")};
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ${value} = ${memory}[get_local_id(0) - member];
    barrier(CLK_LOCAL_MEM_FENCE);
% endif
</%def>
