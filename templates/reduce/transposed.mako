## A reduction of many short rows on a CPU. A team is one work-item, and rows are never split.
<%page args="kernel, nest, stages"/>\
<%namespace name="team" file="/reduce/teams/item.mako"/>\
<%namespace name="steps" file="/reduce/steps.mako"/>\
<%namespace name="rescue" file="/reduce/rescue.mako"/>\
// A block is ${nest.width} short rows. They are read along their length, then transposed so that each lane has its own
// output. So the arithmetic that follows a reduction is done once for the block.
//
//     col      | k, k + 1, ... |          k      | col, col + 1, ... |
//     col + 1  | k, k + 1, ... |   --->   k + 1  | col, col + 1, ... |  ->  one state
${kernel.signature} {
    ${kernel.pointers}

    <%team:each_block>\
        const ${nest.index} row = block / strips, col = ${times("block % strips", nest.width)};
        const int outputs = min(cols - col, (${nest.index})${nest.width});
% for r in stages.reducers:
        ${r.struct(nest.width)} ${r.name} = ${r.call("start", nest.width)}();
% endfor
        <%self:each_stretch size="size" args="lanes">${absorb(lanes)}</%self:each_stretch>
        ${rescue.if_needed(nest.width, "col", "outputs", nest.state)}
% if stages.sweep:
        ${stages.carrying(nest.width, "col", "outputs", nest.state)}
% endif
% if stages.finish.sinks:
        {
            ${stages.finishing(nest.width, "col", "outputs", nest.state)}
        }
% endif
% if stages.sweep:

    % for carried, name in zip(stages.carried, stages.carried_names):
        ${carried.type.c} ${name}_at[${nest.width}];
        ${carried.type.computed.vector(nest.width).vstore(name, f"{name}_at")};
    % endfor
    % if stages.sweep_piece:
        ${sweep_pieces(stages.sweep_piece)}
    % elif stages.sweep_has_runs:
        for (${nest.index} run = 0, passed = 0; passed < sweep_size; run++, passed += sweep_run_size)
        ${sweep_run("sweep_run_size", "passed + k")}
    % else:
        ${sweep_run("sweep_size", "k")}
    % endif
% endif
    </%team:each_block>
}

<%def name="sweep_run(size, place)">\
    <%self:each_stretch size="${size}" args="lanes">\
        #pragma nounroll
        for (int i = 0; i < outputs; i++) {
            ${stages.sweeping(nest.width, "k", lanes, "({vector})({name}_at[i])", nest.position(place), col="col + i")}
        }\
    </%self:each_stretch>\
</%def>

## A vector takes several runs, and has a piece of each steady source for each of them.
<%def name="sweep_pieces(piece)">\
    <%self:each_stretch size="sweep_size" args="lanes">\
% for n in range(nest.width // piece):
    % if lanes:
        const ${nest.index} run${n} = min(k + ${n * piece}, sweep_size - 1) / ${piece};
    % else:
        const ${nest.index} run${n} = ${plus(f"k / {piece}", n)};
    % endif
% endfor
        #pragma nounroll
        for (int i = 0; i < outputs; i++) {
% for source in stages.steady:
            const ${source.type.vector(nest.width)} ${source.name}_value = ${source.type.vector(nest.width).join(
                source.read(piece, "k", col="col + i", run=f"run{n}") for n in range(nest.width // piece))};
% endfor
            ${stages.sweeping(
                nest.width, "k", lanes, "({vector})({name}_at[i])", nest.position("k"), True, col="col + i", run=0)}
        }\
    </%self:each_stretch>\
</%def>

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
    ${r.type.vector(nest.width)} ${r.name}_values[${nest.width}] = {${", ".join("0" for _ in range(nest.width))}};
% endfor
    #pragma unroll
    for (int i = 0; i < ${nest.width}; i++) if (i < outputs) {
% if nest.prefetch:
    % for source in stages.streamed("k"):
        prefetch_${source.type.tag}x1(${plus(source.at(col="col + i"), nest.prefetch // source.type.size)});
    % endfor
% endif
        ${steps.read("i", "k", lanes, 0, k="k", col="col + i")}\
    }
% for r in stages.reducers:
    % if r.kind == "sum":
    ${add_up(r, r.type.vector(nest.width), lanes)}\
    % else:
    transpose_block_${r.type.vector(nest.width).tag}(${r.name}_values);
    ${r.name} = ${steps.merged(r, lanes or nest.width, 1, f"({i64.vector(nest.width)})(k)")};
    % endif
% endfor
</%def>

## Adding as it transposes halves the vectors at each step.
<%def name="add_up(r, v, lanes)">\
% if lanes:
    #pragma unroll
    for (int i = 0; i < ${v.width}; i++) {
        ${r.name}_values[i] = ${v.mask.lane_numbers} < (${v.mask})(lanes) ? ${r.name}_values[i] : ${v.constant(0)};
    }
% endif
    ${r.name}_values[0] = lane_sums_${v.tag}(${r.name}_values);
    ${r.name} = ${steps.merged(r, 1, 1, 0)};
</%def>
