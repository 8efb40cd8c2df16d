## Attention for a few rows on a GPU. A member holds `chunks` vectors `chunk` of each line, and `per_key` has a lane for
## each key that its team takes at a time. The lines are `is_whole` if they are contiguous, and end with a whole chunk.
## Where a team should lie `in_sub_group`, the loops have no barrier for the work-group.
<%page args="kernel, real, chunk, per_key, q, k, v, k_scale, v_scale, mask, windowed, softcap, stats, lse, depth,
             value_depth, teams, members, chunks, is_whole, in_sub_group, block_rows, block_keys"/>\
<%namespace name="cache" file="cache.mako"/>\
<%namespace name="group" file="group.mako"/>\
<%namespace name="scores" file="scores.mako"/>\
<%namespace name="softmax" file="softmax.mako"/>\
<%namespace name="steps" file="steps.mako"/>\
<%namespace name="sub_groups" file="/sub_groups.mako"/>\
${sub_groups.enable() if in_sub_group else ""}\
// Attention for ${block_rows} row(s), which share one read of the keys and values. Each of ${teams} teams takes
// ${per_key.width} key(s) at a time through a softmax of its own, and the teams are merged at the end.
//
//     each of ${members} members           member r                    each member
//     its columns of q . k   ->   the weights of row r   ->   weights x its columns of v
${kernel.signature} {
    ${kernel.pointers}

    ${steps.enter_head()}
    ${steps.find_rows()}
    ${steps.share_keys()}
    const int item = ${sub_groups.item() if in_sub_group else "get_local_id(0)"};
    const int team = ${over("item", members)}, member = ${modulo("item", members)};
    const int own = min(member, ${block_rows - 1});  // the row whose softmax it keeps
% if in_sub_group:
    const bool is_in_step = get_max_sub_group_size() % ${members} == 0;  // only the compiler knows for certain
% endif
    local union {
        ${per_key} dots[${block_rows}][${teams * members + 1}];  // an odd length puts the rows in different banks
        ${chunk} sums[${teams}][${chunks * members}];
        ${real} columns[${teams}][${chunks * members * chunk.width}];
    } shared;
    local ${chunk} queries[${block_rows}][${chunks * members}];
    local ${per_key} weights[${teams}][${block_rows}];
    local ${real} fades[${teams}][${block_rows}], peaks[${teams}][${block_rows}], totals[${teams}][${block_rows}];

    for (int i = item; i < ${block_rows * chunks * members}; i += ${teams * members}) {
        const int r = ${over("i", chunks * members)}, c = ${modulo("i", chunks * members)};
        const int row = min(first_row + r, last_row), d = ${times("c", chunk.width)};
        ${steps.find_line(q, "row")}
        queries[r][c] = ${read_anywhere(q, depth, "line")} * scale;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    ${group.find_row(0, "min(first_row + own, last_row)", "end")}\
    ${real} peak = ${softmax.lowest()}, total = 0;
    ${softmax.start_with_sink("peak", "total", "row0", "team == 0")}\
% for r in range(block_rows):
    ${chunk} ${", ".join(f"sum{r}_{c} = 0" for c in range(chunks))};
% endfor
    int start = begin;
% if is_whole and not mask:
    // The blocks that every row sees whole need no tests, if the lines lie where wide loads can take them.
    const bool is_open = ${"is_in_step && " if in_sub_group else ""}${is_aligned(k)} && ${is_aligned(v)}\
${f" && begin >= {capture(scores.since, 'last_row')}" if windowed else ""};
    const int open_end = is_open ? min(${scores.until("first_row")}, end) : begin;
    for (; start + ${block_keys} <= open_end; start += ${block_keys}) {
        ${take_block(is_open=True)}\
    }
% endif
    for (; start < end; start += ${block_keys}) {
        ${take_block(is_open=False)}\
    }

    ${merge_teams()}\
}
<%def name="take_block(is_open)">\
    const int key = start + ${times("team", per_key.width)};
% for scales in filter(None, (k_scale, v_scale)):
    const ${per_key} ${scales.name}s = ${cache.read_scales(scales, per_key, "key", None if is_open else "end - key")};
% endfor
% for r in range(block_rows):
    ${per_key} dots${r} = 0;
% endfor
% if mask:
    bool is_seen = false;
    for (int row = first_row; row <= ${"first_row" if mask.is_broadcast("row") else "last_row"}; row++) {
        const ${per_key} bias = ${scores.bias(per_key, capture(scores.mask_line, "row"), "key", "end - key")};
        is_seen |= has_true_${per_key.mask.tag}(bias != -INFINITY);
    }
% endif
    <%self:each_chunk depth="${depth}" args="c">\
% for j in range(per_key.width):
        ${read(k, depth, j, is_open)}
% endfor
% for r in range(block_rows):
        const ${chunk} query${r} = queries[${r}][${plus("member", c * members)}];
    % for j in range(per_key.width):
        % for n in range(chunk.width):
        ${per_key.lane(f"dots{r}", j)} += ${chunk.lane(f"query{r}", n)} * ${chunk.lane(f"k{j}", n)};
        % endfor
    % endfor
% endfor
    </%self:each_chunk>\
% for r in range(block_rows):
    shared.dots[${r}][item] = dots${r};
% endfor
    ${await_team(is_open)}

    ${weigh_own_row(is_open)}\
    ${await_team(is_open)}

% for r in range(block_rows):
    const ${per_key} weights${r} = weights[team][${r}];
    ${" ".join(f"sum{r}_{c} *= fades[team][{r}];" for c in range(chunks))}
% endfor
    <%self:each_chunk depth="${value_depth}" args="c">\
% for j in range(per_key.width):
        ${read(v, value_depth, j, is_open)}
    % for r in range(block_rows):
        ## A weight of zero would not hide a NaN.
        ${"" if is_open else f"if ({per_key.lane(f'weights{r}', j)} != 0) "}\
sum${r}_${c} += ${per_key.lane(f"weights{r}", j)} * v${j};
    % endfor
% endfor
    </%self:each_chunk>\
</%def>\
## One step of the online softmax. Members past the last row repeat its work, and store nothing.
<%def name="weigh_own_row(is_open)">\
    ${per_key} score = shared.dots[own][item - member];
    #pragma unroll
    for (int other = 1; other < ${members}; other++) score += shared.dots[own][item - member + other];
% if k_scale:
    score *= k_scales;
% endif
% if not is_open:
    const ${per_key.mask} at = key + ${per_key.mask.lane_numbers};
    % if mask:
    const ${per_key} bias = ${scores.bias(per_key, "mask0", "key", "end - key")};
    % endif
    score = ${scores.hook(per_key, "score", "at", "since0", "until0", "bias")};
% elif softcap:
    score = ${scores.capped(per_key, "score")};
% endif
    const ${real} top = lane_peak_${per_key.tag}(fmax(score, peak)), fade = normal_exp_${real.tag}(peak - top);
    const ${per_key} weight = normal_exp_${per_key.tag}(score - top);
    peak = top;
    total = total * fade + lane_sum_${per_key.tag}(weight);
    if (member == own) weights[team][own] = ${cache.scaled_weights(per_key, "weight", "v_scales")}, \
fades[team][own] = fade;
</%def>\
## Row by row, every team lays out its sums, and each item adds up some of the columns.
<%def name="merge_teams()">\
    if (member == own) peaks[team][own] = peak;
    barrier(CLK_LOCAL_MEM_FENCE);
    ${real} top = peak;
    for (int other = 0; other < ${teams}; other++) top = fmax(top, peaks[other][own]);
    const ${real} fade = normal_exp_${real.tag}(peak - top);
    if (member == own) fades[team][own] = fade, totals[team][own] = total * fade;
% for r in range(block_rows):

    % for c in range(chunks):
    shared.sums[team][${plus("member", c * members)}] = sum${r}_${c};
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    if (${plus("first_row", r)} < rows) {
        ${real} whole = 0;
        for (int other = 0; other < ${teams}; other++) whole += totals[other][${r}];
        for (int d = item; d < ${value_depth}; d += ${teams * members}) {
            ${real} sum = 0;
            for (int other = 0; other < ${teams}; other++) sum += fades[other][${r}] * shared.columns[other][d];
            ${softmax.finish("sum", "whole", plus("first_row", r), None)}
        }
    % if stats or lse:
        if (item == ${r}) {
            ${softmax.keep_stats("top", "whole", "row0")}
        }
    % endif
    }
    % if r + 1 < block_rows:
    barrier(CLK_LOCAL_MEM_FENCE);
    % endif
% endfor
</%def>\
## Runs its body for each of the member's chunks of a line, with `d` set. Neighbouring members take neighbours.
<%def name="each_chunk(depth)">\
% for c in range(-(-depth // (members * chunk.width))):
    % if mask or (c + 1) * members * chunk.width > depth:
    if (${"is_seen && " if mask else ""}${times(plus("member", c * members), chunk.width)} < ${depth}) \
    % endif
    {
        const int d = ${times(plus("member", c * members), chunk.width)};
        ${caller.body(c=c)}
    }
% endfor
</%def>\
## Declares the chunk at `d` of the team's key `j`. Keys past the end repeat the last.
<%def name="read(array, columns, j, is_open)">\
    ${steps.find_line(array, plus("key", j) if is_open else f"min({plus('key', j)}, end - 1)", f"line{j}")}
    const ${chunk} ${array.name}${j} = \
% if is_open:
${chunk.convert(f"load_aligned_{chunk.of(array.type).tag}(line{j} + d)", array.type)};\
% else:
${read_anywhere(array, columns, f"line{j}", is_inside=True)};\
% endif
</%def>\
## Lanes past the line's end are zero.
<%def name="read_anywhere(array, columns, line, is_inside=False)">\
${chunk.convert(
    array.read_from(line, chunk.width, "depth", "d", None if is_inside and is_whole else f"{columns} - d"), array.type
)}\
</%def>\
<%def name="is_aligned(array)">\
((size_t)${array.name} | ${array.stride("row")} * sizeof *${array.name}) % ${chunk.of(array.type).nbytes} == 0\
</%def>\
<%def name="await_team(is_open)">\
% if in_sub_group and is_open:
    sub_group_barrier(CLK_LOCAL_MEM_FENCE);\
% elif in_sub_group:
    if (is_in_step) sub_group_barrier(CLK_LOCAL_MEM_FENCE);
    else barrier(CLK_LOCAL_MEM_FENCE);\
% else:
    barrier(CLK_LOCAL_MEM_FENCE);\
% endif
</%def>\
