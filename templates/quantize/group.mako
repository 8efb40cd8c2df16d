## Quantizes one group of `x`, which is seen along row and depth. `team` work-items share it: a power of two.
## With `is_ragged`, the group's last vector may be short. With `needs_sum`, `sink` adds the codes to `sum`.
<%page args="kernel, x, v, to, truncates, team, is_ragged, needs_sum"/>
<%namespace name="rules" file="rules.mako"/>

<%def name="declare_shares()">\
% if team > 1:
    local int peak_shares[${kernel.local_size[0]}];
    % if needs_sum:
    local long sum_shares[${kernel.local_size[0]}];
    % endif
% endif
</%def>

## Takes the `count` elements from `first` on, as `member` of the team, and hands the results to `sink`.
<%def name="quantize(sink, is_real, index='long')">\
    ${find_scale(index)}\
    ${encode(sink, index)}\
    ${conclude(sink, is_real)}\
</%def>

## The three steps of that. The second may be run on one part of the group after another.
<%def name="find_scale(index)">\
    global const ${x.type.stored} *x_row = ${x.at(depth=0)};
    ${v.mask} lanes = 0;
    ${_each_vector(index)} {
        lanes = max(lanes, magnitude_bits_${v.tag}(${_values()}));
    }
    int largest = top_lane_${v.mask.tag}(lanes);
    ${_share("largest", "peak_shares", "max({}, {})")}
    ${rules.scale(f32.vector(1), to)}

% if needs_sum:
    long sum = 0;
% endif
</%def>

<%def name="encode(sink, index)">\
    ${_each_vector(index)} {
        const ${v} values = ${_values()};
        ${rules.quotient(v)}
        const ${v.mask} codes = ${rules.code(v, to, "quotient", truncates)};
        ${sink.write_codes()}
    }
</%def>

<%def name="conclude(sink, is_real)">\
% if needs_sum:
    ${_share("sum", "sum_shares", "{} + {}")}
% endif
    if (member == 0 && ${is_real}) {
        ${sink.write_scale()}
    }
</%def>

<%def name="_each_vector(index)" filter="trim" buffered="True">
for (${index} i = ${times("member", v.width) if team > 1 else 0}; i < count; i += ${team * v.width})
</%def>

<%def name="_values()" filter="trim" buffered="True">
${v.convert(x.read_from("x_row", v.width, "depth", "first + i", "count - i" if is_ragged else None), x.type)}
</%def>

## Combines the team's `value`s through the local array `memory`, and gives each member the result.
<%def name="_share(value, memory, combine)">\
% if team > 1:
    ${memory}[item] = ${value};
    for (int reach = ${team // 2}; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < reach) ${memory}[item] = ${combine.format(f"{memory}[item]", f"{memory}[item + reach]")};
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ${value} = ${memory}[item - member];
    barrier(CLK_LOCAL_MEM_FENCE);
% endif
</%def>
