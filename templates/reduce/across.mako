<%namespace name="team" file="/reduce/teams/${context['nest'].team}.mako"/>\
<%namespace name="steps" file="/reduce/steps.mako"/>\
// Vectors of ${nest.width} lie across the reduced axis, so each lane has its own output.
// A block is ${"a split of " * nest.is_split}a strip of up to ${nest.strip} vector(s), and its team is ${team.summary()}.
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
        const int whole = (last_col - first_col) / ${nest.width}, lanes = (last_col - first_col) % ${nest.width};
% if stages.reducers:
        ${reduce_strip()}
% endif
        ${team.merge(nest.width, "{}[0]")}
% for carried, name in zip(stages.carried, stages.carried_names):
        ${carried.type.vector(nest.width)} ${name}_at[${nest.strip}];
% endfor
        <%self:each_vector args="lanes">\
% if stages.sweep:
            ${stages.carry.statements(nest.width, "col", lanes, stages.results(f"{{}}[{nest.slot}]", nest.width), stages.carried_names)}
    % for name in stages.carried_names:
            ${name}_at[${nest.slot}] = ${name};
    % endfor
% endif
% if stages.finish.sinks:
            if (member == 0) {
                ${stages.finish.statements(nest.width, "col", lanes, stages.results(f"{{}}[{nest.slot}]", nest.width))}
            }
% endif
        </%self:each_vector>
% if stages.sweep:

        for (${nest.index} k = begin + member; k < ${"end" if nest.is_split else "sweep_size"}; k += members) {
            <%self:each_vector args="lanes">\
                ${stages.sweep.statements(nest.width, "col", lanes, stages.swept(f"{{name}}_at[{nest.slot}]", nest.position().format("k"), nest.width))}\
            </%self:each_vector>
        }
% endif
    </%team:each_block>
}

<%def name="reduce_strip()">\
% for r in stages.reducers:
    ${r.struct(nest.width)} ${r.name}[${nest.strip}];
    ${"for (int j = 0; j < whole + (lanes > 0); j++) " * (nest.strip > 1)}${r.name}[${nest.slot}] = ${r.call("start", nest.width)}();
% endfor
    <%team:unless_idle>\
        ${nest.index} k = begin + member;
% if nest.unroll > 1:
        for (; k + ${nest.unroll - 1} * members < end; k += ${nest.unroll} * members) {
            ${absorb(nest.unroll)}
        }
% endif
% if nest.unroll > 1 and nest.batches_rest:
        if (k < end) {
            const int rest = (end - k) & ${nest.unroll - 1};
            ${absorb("rest")}
        }
% else:
        for (; k < end; k += members) {
            ${absorb(1)}
        }
% endif
    </%team:unless_idle>
</%def>

<%def name="absorb(n)">\
    <%self:each_vector args="lanes">\
% if nest.prefetch and n == nest.unroll:
    % for source in (source for source in stages.read.sources if source.is_unit("col") and not source.is_broadcast("k")):
        for (int i = ${n}; i < ${2 * n}; i++) prefetch_${source.type.tag}x1(${source.at(k="k + i")});
    % endfor
% endif
        ${steps.absorb(n, "col", lanes, "members", nest.position(), f"{{}}[{nest.slot}]")}\
    </%self:each_vector>\
</%def>

<%def name="each_vector()">\
    ${"for (int j = 0; j < whole; j++)" if nest.strip > 1 else "if (whole)"} {
        const ${nest.index} col = first_col${f" + j * {nest.width}" * (nest.strip > 1)};
        ${caller.body(lanes=None)}
    }\
% if nest.width > 1:

    if (lanes) {
        const ${nest.index} ${"j = whole, " * (nest.strip > 1)}col = last_col - lanes;
        ${caller.body(lanes="lanes")}
    }\
% endif
</%def>
