## The parts of the kernels that give each row a lane. Their private arrays hold scalars, and are read as vectors.
## A block has `vectors` vectors of rows. `padded` holds either depth, in whole vectors and whole steps.
<%page args="vec, real, mask, softcap, vectors, step, padded, block_rows, block_keys"/>
<%namespace name="cache" file="cache.mako"/>
<%namespace name="scores" file="scores.mako"/>
<%namespace name="steps" file="steps.mako"/>

<%def name="declare(name, *shape)">\
${real} ${name}${"".join(f"[{size}]" for size in shape)} __attribute__((aligned(64)));\
</%def>

<%def name="load(line, n)">${vec.vload(plus(line, times(n, vec.width)))}</%def>

<%def name="store(value, line, n)">${vec.vstore(value, plus(line, times(n, vec.width)))};</%def>

<%def name="clear(name)">\
    for (int d = 0; d < ${padded}; d++) {
        for (int n = 0; n < ${vectors}; n++) ${store(vec.constant(0), f"{name}[d]", "n")}
    }\
</%def>

<%def name="find_limits()">\
    ${scores.find_mask_lines()}\
    ${vec.mask.scalar.c} since[${block_rows}], until[${block_rows}];
    for (int r = 0; r < ${block_rows}; r++) {
        since[r] = ${scores.since("first_row + r")};
        until[r] = ${scores.until("first_row + r")};
    }\
</%def>

## Decodes `count` lines of `array` from `first` on, once for all that meet them. Lines past `last` repeat it.
<%def name="stage(array, depth, target, first, last, count, factor=1)">\
    for (int j = 0; j < ${count}; j++) {
        const int row = min(${first} + j, ${last});
        ${steps.find_line(array, "row")}
        <%steps:each_vector depth="${depth}" args="cut">\
            ${vec.vstore(
                times(capture(cache.decoded, array, capture(steps.read, array, "line", "d", cut), "row"), factor),
                f"{target}[j] + d",
            )};\
        </%steps:each_vector>
% for d in range(depth + -depth % vec.width, depth + -depth % step, vec.width):
        ${vec.vstore(vec.constant(0), f"{target}[j] + {d}")};
% endfor
    }\
</%def>

<%def name="whole_steps()">(count + ${step - 1}) / ${step} * ${step}</%def>

<%def name="transpose(source, target, lines, columns)">\
    for (int i = 0; i < ${lines}; i += ${vec.width}) {
        for (int c = 0; c < ${columns}; c += ${vec.width}) {
            ${vec} square[${vec.width}];
            #pragma unroll
            for (int l = 0; l < ${vec.width}; l++) square[l] = ${vec.vload(f"{source}[i + l] + c")};
            transpose_block_${vec.tag}(square);
            #pragma unroll
            for (int l = 0; l < ${vec.width}; l++) ${vec.vstore("square[l]", f"{target}[c + l] + i")};
        }
    }\
</%def>

## Sums a tile of `step` by `columns` vectors over `index`. The format `element` takes the numbers from `first` on.
<%def name="multiply(index, count, element, first, line, columns)">\
% for i in range(step):
    ${vec} ${", ".join(f"tile{i}_{n} = 0" for n in range(columns))};
% endfor
    for (int ${index} = 0; ${index} < ${count}; ${index}++) {
% for n in range(columns):
        const ${vec} lanes${n} = ${load(line, n)};
% endfor
% for i in range(step):
        ${" ".join(f"tile{i}_{n} += {element.format(plus(first, i))} * lanes{n};" for n in range(columns))}
% endfor
    }\
</%def>

## target[key][row] is the product of a line of `lines` with a column of `columns`.
<%def name="meet(target, lines, columns, depth)">\
    for (int j = 0; j < count; j += ${step}) {
        ${multiply("d", depth, lines + "[{}][d]", "j", f"{columns}[d]", vectors)}
% for i in range(step):
    % for n in range(vectors):
        ${store(f"tile{i}_{n}", f"{target}[{plus('j', i)}]", n)}
    % endfor
% endfor
    }\
</%def>

## Adds `lines` under `weights` to sums[depth][row]. With `fades`, the online softmax first rescales them by `fade`.
<%def name="weigh(sums, weights, lines, depth, fades=False)">\
    for (int d = 0; d < ${depth}; d += ${step}) {
        ${multiply("j", "count", lines + "[j][{}]", "d", f"{weights}[j]", vectors)}
% for i in range(step):
    % for n in range(vectors):
        ${add(f"{sums}[{plus('d', i)}]", n, f"tile{i}_{n}", f"fade[{n}]" if fades else 1)}
    % endfor
% endfor
    }\
</%def>

<%def name="add(line, n, value, fade)">${store(plus(times(capture(load, line, n), fade), value), line, n)}</%def>

## Passes weights[key][row], which hold scores, through the hook. Without a cap, it would not change the first `open`.
## The cap's derivatives go to `cap_slopes`, if that is given.
<%def name="hook(cap_slopes=None)">\
% if mask and not mask.is_broadcast("row"):
    ${declare("lane_biases", block_keys, block_rows)}
    if (${0 if softcap else "open"} < count) {
        ${transpose("biases", "lane_biases", block_rows, "count")}
    }
% endif
    for (int j = ${0 if softcap else "open"}; j < count; j++) {
        for (int n = 0; n < ${vectors}; n++) {
            const ${vec.mask} own_since = ${vec.mask.vload(plus("since", times("n", vec.width)))};
            const ${vec.mask} own_until = ${vec.mask.vload(plus("until", times("n", vec.width)))};
% if mask:
            const ${vec} bias = ${"biases[0][j]" if mask.is_broadcast("row") else load("lane_biases[j]", "n")};
% endif
            ${vec} score = ${load("weights[j]", "n")};
% if cap_slopes:
            ${store(capture(scores.cap_slope, vec, "score"), f"{cap_slopes}[j]", "n")}
% endif
            score = ${scores.hook(vec, "score", "key + j", "own_since", "own_until", "bias")};
            ${store("score", "weights[j]", "n")}
        }
    }\
</%def>
