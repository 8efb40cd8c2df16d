<%namespace name="team" file="/reduce/teams/item.mako"/>\
<%namespace name="steps" file="/reduce/steps.mako"/>\
// For short rows. A tile is ${tiling.width} of them: they are read along their length, then turned so that each lane has its own
// output. So no sum is taken across lanes, and the arithmetic that follows a reduction is done once for the tile.
//
//     col      | k, k + 1, ... |          k      | col, col + 1, ... |
//     col + 1  | k, k + 1, ... |   --->   k + 1  | col, col + 1, ... |  ->  one state
${kernel.signature} {
    ${kernel.pointers}

    <%team:each_tile>\
        const ${tiling.index} row = tile / strips, col = tile % strips * ${tiling.width};
        const int outputs = min(cols - col, (${tiling.index})${tiling.width});
% for r in stages.reducers:
        ${r.struct(tiling.width)} ${r.name} = ${r.call("start", tiling.width)}();
% endfor
        <%self:each_stretch size="size" args="lanes">${absorb(lanes)}</%self:each_stretch>
% if stages.sweep:
        ${stages.carry.statements(tiling.width, "col", "outputs", stages.results("{}", tiling.width), stages.carried_names)}
% endif
% if stages.finish.sinks:
        {
            ${stages.finish.statements(tiling.width, "col", "outputs", stages.results("{}", tiling.width))}
        }
% endif
% if stages.sweep:

    % for carried, name in zip(stages.carried, stages.carried_names):
        ${carried.type.c} ${name}_at[${tiling.width}];
        ${carried.type.computed.vector(tiling.width).vstore(name, f"{name}_at")};
    % endfor
    % if stages.sweep_has_runs:
        for (${tiling.index} run = 0, passed = 0; passed < sweep_size; run++, passed += sweep_run_size)
    % endif
        <%self:each_stretch size="${'sweep_run_size' if stages.sweep_has_runs else 'sweep_size'}" args="lanes">\
            #pragma nounroll
            for (int i = 0; i < outputs; i++) {
                ${stages.sweep.statements(tiling.width, "k", lanes, stages.swept("({vector})({name}_at[i])", tiling.position(stages.sweep_has_runs).format("k"), tiling.width), col="col + i")}
            }\
        </%self:each_stretch>
% endif
    </%team:each_tile>
}

<%def name="each_stretch(size)">\
    {
        ${tiling.index} k = 0;
        for (; k + ${tiling.width} <= ${size}; k += ${tiling.width}) {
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
    ${r.type.vector(tiling.width)} ${r.name}_values[${tiling.width}] = {${", ".join(["0"] * tiling.width)}};
% endfor
    #pragma unroll
    for (int i = 0; i < ${tiling.width}; i++) if (i < outputs) {
% for source in (source for source in stages.read.sources if tiling.prefetch and source.is_unit("k")):
        prefetch_${source.type.tag}x1(${source.at(col="col + i")} + ${tiling.prefetch // source.type.size});
% endfor
        ${steps.read("i", "k", lanes, "k", tiling.position(), col="col + i")}
    }
% for r in stages.reducers:
    transpose_block_${r.type.vector(tiling.width).tag}(${r.name}_values);
    ${r.name} = ${steps.merged(r, lanes or tiling.width, 1, f"({i64.vector(tiling.width)})({{}})", "{}")};
% endfor
</%def>
