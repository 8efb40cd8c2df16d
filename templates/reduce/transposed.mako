<%namespace name="team" file="/reduce/teams/item.mako"/>\
<%namespace name="steps" file="/reduce/steps.mako"/>\
// For short rows. A block is ${nest.width} of them: they are read along their length, then transposed so that each lane has its own
// output. So no sum is taken across lanes, and the arithmetic that follows a reduction is done once for the block.
//
//     col      | k, k + 1, ... |          k      | col, col + 1, ... |
//     col + 1  | k, k + 1, ... |   --->   k + 1  | col, col + 1, ... |  ->  one state
${kernel.signature} {
    ${kernel.pointers}

    <%team:each_block>\
        const ${nest.index} row = block / strips, col = block % strips * ${nest.width};
        const int outputs = min(cols - col, (${nest.index})${nest.width});
% for r in stages.reducers:
        ${r.struct(nest.width)} ${r.name} = ${r.call("start", nest.width)}();
% endfor
        <%self:each_stretch size="size" args="lanes">${absorb(lanes)}</%self:each_stretch>
% if stages.sweep:
        ${stages.carry.statements(nest.width, "col", "outputs", stages.results("{}", nest.width), stages.carried_names)}
% endif
% if stages.finish.sinks:
        {
            ${stages.finish.statements(nest.width, "col", "outputs", stages.results("{}", nest.width))}
        }
% endif
% if stages.sweep:

    % for carried, name in zip(stages.carried, stages.carried_names):
        ${carried.type.c} ${name}_at[${nest.width}];
        ${carried.type.computed.vector(nest.width).vstore(name, f"{name}_at")};
    % endfor
    % if stages.sweep_has_runs:
        for (${nest.index} run = 0, passed = 0; passed < sweep_size; run++, passed += sweep_run_size)
    % endif
        <%self:each_stretch size="${'sweep_run_size' if stages.sweep_has_runs else 'sweep_size'}" args="lanes">\
            #pragma nounroll
            for (int i = 0; i < outputs; i++) {
                ${stages.sweep.statements(nest.width, "k", lanes, stages.swept("({vector})({name}_at[i])", nest.position(stages.sweep_has_runs).format("k"), nest.width), col="col + i")}
            }\
        </%self:each_stretch>
% endif
    </%team:each_block>
}

<%def name="each_stretch(size)">\
    {
        ${nest.index} k = 0;
        for (; k + ${nest.width} <= ${size}; k += ${nest.width}) {
            ${caller.body(lanes=None)}
        }
        if (k < ${size}) {
            const int lanes = ${size} - k;
            ${caller.body(lanes="lanes")}
        }
    }\
</%def>

<%def name="absorb(lanes)">\
% for r in stages.reducers:
    ${r.type.vector(nest.width)} ${r.name}_values[${nest.width}] = {${", ".join(["0"] * nest.width)}};
% endfor
    #pragma unroll
    for (int i = 0; i < ${nest.width}; i++) if (i < outputs) {
% for source in (source for source in stages.read.sources if nest.prefetch and source.is_unit("k")):
        prefetch_${source.type.tag}x1(${source.at(col="col + i")} + ${nest.prefetch // source.type.size});
% endfor
        ${steps.read("i", "k", lanes, "k", nest.position(), col="col + i")}
    }
% for r in stages.reducers:
    transpose_block_${r.type.vector(nest.width).tag}(${r.name}_values);
    ${r.name} = ${steps.merged(r, lanes or nest.width, 1, f"({i64.vector(nest.width)})({{}})", "{}")};
% endfor
</%def>
