<%namespace name="team" file="/reduce/teams/${context['tiling'].team}.mako"/>\
<%namespace name="steps" file="/reduce/steps.mako"/>\
// Vectors of ${tiling.width} lie across the reduced axis, so each lane has its own output.
// A tile is ${"a part of " * tiling.is_split}a strip of up to ${tiling.strip} vector(s), and its team is ${team.summary()}.
//
//                  | j = 0 | j = 1 | ... |tail|
//     k            |-------|-------|-----|----|  member 0
//     k + 1        |-------|-------|-----|----|  member 1
//                    state   state
${kernel.signature} {
    ${kernel.pointers}

    <%team:each_tile>\
        const ${tiling.index} first_col = tile % strips * strip_cols, last_col = min(first_col + strip_cols, cols);
% if tiling.is_split:
        const ${tiling.index} row = tile / strips % rows, part = tile / strips / rows;
        const ${tiling.index} begin = part * part_size, end = min(begin + part_size, size);
% else:
        const ${tiling.index} row = tile / strips, begin = 0, end = size;
% endif
        const int whole = (last_col - first_col) / ${tiling.width}, lanes = (last_col - first_col) % ${tiling.width};
% if stages.reducers:
        ${reduce_strip()}
% endif
        ${team.merge(tiling.width, "{}[0]")}
% for carried, name in zip(stages.carried, stages.carried_names):
        ${carried.type.vector(tiling.width)} ${name}_at[${tiling.strip}];
% endfor
        <%self:each_vector args="lanes">\
% if stages.sweep:
            ${stages.carry.statements(tiling.width, "col", lanes, stages.results(f"{{}}[{tiling.slot}]", tiling.width), stages.carried_names)}
    % for name in stages.carried_names:
            ${name}_at[${tiling.slot}] = ${name};
    % endfor
% endif
% if stages.finish.sinks:
            if (member == 0) {
                ${stages.finish.statements(tiling.width, "col", lanes, stages.results(f"{{}}[{tiling.slot}]", tiling.width))}
            }
% endif
        </%self:each_vector>
% if stages.sweep:

        for (${tiling.index} k = begin + member; k < ${"end" if tiling.is_split else "sweep_size"}; k += members) {
            <%self:each_vector args="lanes">\
                ${stages.sweep.statements(tiling.width, "col", lanes, stages.swept(f"{{name}}_at[{tiling.slot}]", tiling.position().format("k"), tiling.width))}\
            </%self:each_vector>
        }
% endif
    </%team:each_tile>
}

<%def name="reduce_strip()">\
% for r in stages.reducers:
    ${r.struct(tiling.width)} ${r.name}[${tiling.strip}];
    ${"for (int j = 0; j < whole + (lanes > 0); j++) " * (tiling.strip > 1)}${r.name}[${tiling.slot}] = ${r.call("start", tiling.width)}();
% endfor
    <%team:unless_idle>\
        ${tiling.index} k = begin + member;
% if tiling.unroll > 1:
        for (; k + ${tiling.unroll - 1} * members < end; k += ${tiling.unroll} * members) {
            ${absorb(tiling.unroll)}
        }
% endif
% if tiling.unroll > 1 and tiling.batches_rest:
        if (k < end) {
            const int rest = (end - k) & ${tiling.unroll - 1};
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
% if tiling.prefetch and n == tiling.unroll:
    % for source in (source for source in stages.read.sources if source.is_unit("col") and not source.is_broadcast("k")):
        for (int i = ${n}; i < ${2 * n}; i++) prefetch_${source.type.tag}x1(${source.at(k="k + i")});
    % endfor
% endif
        ${steps.absorb(n, "col", lanes, "members", tiling.position(), f"{{}}[{tiling.slot}]")}\
    </%self:each_vector>\
</%def>

<%def name="each_vector()">\
    ${"for (int j = 0; j < whole; j++)" if tiling.strip > 1 else "if (whole)"} {
        const ${tiling.index} col = first_col${f" + j * {tiling.width}" * (tiling.strip > 1)};
        ${caller.body(lanes=None)}
    }\
% if tiling.width > 1:

    if (lanes) {
        const ${tiling.index} ${"j = whole, " * (tiling.strip > 1)}col = last_col - lanes;
        ${caller.body(lanes="lanes")}
    }\
% endif
</%def>
