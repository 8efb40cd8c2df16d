## A reduction whose vectors lie across the reduced axes. It is fastest where the last kept axis is adjacent.
<%page args="kernel, nest, stages"/>\
<%namespace name="team" file="/reduce/teams/${context['nest'].team}.mako"/>\
<%namespace name="steps" file="/reduce/steps.mako"/>\
<%namespace name="rescue" file="/reduce/rescue.mako"/>\
// Vectors of ${nest.width} lie across the reduced axis, so each lane has its own output.
// A block is ${"one split of a strip" if nest.is_split else "a strip"} of up to ${nest.strip} vector(s).
// Its team is ${team.summary()}.
//
//                  | j = 0 | j = 1 | ... |tail|
//     k            |-------|-------|-----|----|  member 0
//     k + 1        |-------|-------|-----|----|  member 1
//                    state   state
${kernel.signature} {
    ${kernel.pointers}

    <%team:each_block>\
        const ${nest.index} first_col = block % strips * strip_cols, last_col = min(first_col + strip_cols, cols);
% if nest.is_split:
        const ${nest.index} row = block / strips % rows, split = block / strips / rows;
        const ${nest.index} begin = split * split_size, end = min(begin + split_size, size);
% else:
        const ${nest.index} row = block / strips, begin = 0, end = size;
% endif
        const ${nest.index} outputs = last_col - first_col;
        const int whole = ${over("outputs", nest.width)}, lanes = ${modulo("outputs", nest.width)};
% if stages.reducers:
        ${reduce_strip()}
% endif
        ${team.merge(nest.width, "{}[0]")}
% for carried, name in zip(stages.carried, stages.carried_names):
        ${carried.type.vector(nest.width)} ${name}_at[${nest.strip}];
% endfor
        <%team:unless_idle><%self:each_vector args="lanes">\
            ${rescue.if_needed(nest.width, "col", lanes, nest.state)}
% if stages.sweep:
            ${stages.carrying(nest.width, "col", lanes, nest.state)}
    % for name in stages.carried_names:
            ${name}_at[${nest.slot}] = ${name};
    % endfor
% endif
% if stages.finish.sinks:
            if (member == 0) {
                ${stages.finishing(nest.width, "col", lanes, nest.state)}
            }
% endif
        </%self:each_vector></%team:unless_idle>
        ${team.part()}
% if stages.sweep:

        for (${nest.index} k = begin + member; k < ${"end" if nest.is_split else "sweep_size"}; k += team_size) {
            <%self:each_vector args="lanes">\
                ${stages.sweeping(nest.width, "col", lanes, f"{{name}}_at[{nest.slot}]", nest.position("k"))}\
            </%self:each_vector>
        }
% endif
    </%team:each_block>
}

<%def name="reduce_strip()">\
% for r in stages.reducers:
    ${r.struct(nest.width)} ${r.name}[${nest.strip}];
    % if nest.strip > 1:
    for (int j = 0; j < whole + (lanes > 0); j++) ${r.name}[j] = ${r.call("start", nest.width)}();
    % else:
    ${r.name}[0] = ${r.call("start", nest.width)}();
    % endif
% endfor
    <%team:unless_idle>\
        ${nest.index} k = begin + member;
% if nest.unroll > 1:
        for (; k + ${times("team_size", nest.unroll - 1)} < end; k += team_size * ${nest.unroll}) {
            ${absorb(nest.unroll)}
        }
% endif
% if nest.unroll > 1 and nest.batches_rest:
        if (k < end) {
            const int rest = (end - k) & ${nest.unroll - 1};
            ${absorb("rest")}
        }
% else:
        for (; k < end; k += team_size) {
            ${absorb(1)}
        }
% endif
    </%team:unless_idle>
</%def>

<%def name="absorb(n)">\
    <%self:each_vector args="lanes">\
% if nest.prefetch and n == nest.unroll:
    % for source in stages.streamed("col"):
        for (int i = ${n}; i < ${2 * n}; i++) prefetch_${source.type.tag}x1(${source.at(k="k + i")});
    % endfor
% endif
        ${steps.absorb(n, "col", lanes, "team_size")}\
    </%self:each_vector>\
</%def>

## Runs its body for each vector of the strip, with `col` set, and with `j` if there may be several.
<%def name="each_vector()">\
% if nest.strip > 1:
    for (int j = 0; j < whole; j++) {
        const ${nest.index} col = first_col + ${times("j", nest.width)};
% else:
    if (whole) {
        const ${nest.index} col = first_col;
% endif
        ${caller.body(lanes=None)}
    }\
% if nest.width > 1:

    if (lanes) {
    % if nest.strip > 1:
        const ${nest.index} j = whole;
    % endif
        const ${nest.index} col = last_col - lanes;
        ${caller.body(lanes="lanes")}
    }\
% endif
</%def>
